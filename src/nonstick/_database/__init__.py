"""The author's own database, through SQLAlchemy. Its modules import that, so they are imported only when needed.

`transactions` commits a step's SQL with its receipt. It uses:
    makers      checks what was given as `transaction=`
    outer       the transaction around the step
    receipts    the table, and all SQL on it
    upkeep      makes and sweeps the table

`uncommitted` notices what a plain step wrote and left to be rolled back. It uses:
    statements  which SQL is a write
    unflushed   which changes in a session are the step's
    outcomes    follows a write to its commit or rollback

Both ask `drivers` whether the database is really in a transaction.
"""
