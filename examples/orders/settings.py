"""By default, all data is in three SQLite files in the current folder."""

import os
from datetime import timedelta

# With a postgresql:// URL, the app's tables and Nonstick's store are both in that database.
_POSTGRES = os.environ.get("ORDERS_DATABASE_URL")
DATABASE_URL = _POSTGRES or "sqlite:///orders.db"
STORE_URL = _POSTGRES or "sqlite:///orders-store.db"
PROVIDERS_FILE = "orders-providers.db"

WEBHOOK_SECRET = os.environ.get("ORDERS_WEBHOOK_SECRET", "dev-secret")

APPROVAL_ABOVE_CENTS = 500_00
APPROVAL_TIMEOUT = timedelta(days=3)
PACKING_TIMEOUT = timedelta(days=2)
