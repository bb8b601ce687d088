"""Upgrading from format 3, which differs only in PostgreSQL's functions and their types."""

from ..postgres_driver import PostgresConnection

_FUNCTIONS = """json bytes expires lease get value operation entries find due counts scan put_value put_operation
    write_each lock add write_groups renew_operation renew_value notify oldest newest sweep_values sweep_operations
    sweep_history append_audit sweep_audit audit_by_id audit_by_operation audit_by_trace audit_by_approver
    audit_by_caller audit_by_tool audit_by_outcome audit_by_server audit_callers audit_tools audit_approvers"""
_TYPES = "value_write new_entry operation_write group operation_row entry"


async def convert_postgres(connection: PostgresConnection) -> None:
    """Call this in a transaction, and then add all functions."""
    await drop_functions(connection, _FUNCTIONS, _TYPES)


async def drop_functions(connection: PostgresConnection, functions: str, types: str) -> None:
    """Each is a list of names without their prefix."""
    await connection.execute(f"DROP FUNCTION {_listed(functions)}; DROP TYPE {_listed(types)}")


def _listed(names: str) -> str:
    return ", ".join(f"nonstick_{name}" for name in names.split())
