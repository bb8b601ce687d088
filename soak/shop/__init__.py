"""The shop under test. `released`, `first` and `second` are the editions that replicas serve. They are told:

SOAK_FOLDER            where the ledgers are
SOAK_PROVIDER_SECONDS  how long the services take to answer
SOAK_DATABASE          the SQLAlchemy URL of the shop's own database
SOAK_ISSUER            the URL of the wallet's issuer
SOAK_NAME              the replica's name at the balancer
SOAK_ONCE              empty to take `once` off the checkouts
SOAK_CHECK             empty if the payment provider cannot be asked about a charge
SOAK_LEASE             seconds
"""
