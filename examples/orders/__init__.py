"""An orders app on FastAPI and SQLAlchemy, which finishes or undoes each order by itself. See docs/orders.md."""
