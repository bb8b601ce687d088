"""The author's own database, through SQLAlchemy. Its modules import that, so they are imported only when needed."""
