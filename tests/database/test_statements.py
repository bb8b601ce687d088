import pytest

from nonstick._database.statements import is_commit, is_write


@pytest.mark.parametrize(
    "statement",
    [
        "insert into t values (1)",
        "\n -- why\n /* and\n how */ UPDATE t SET a = 1",
        "DELETE FROM t",
        "REPLACE INTO t VALUES (1)",
        "MERGE INTO t USING s ON true WHEN MATCHED THEN DELETE",
        "WITH s AS (SELECT ')') INSERT INTO t SELECT * FROM s",
        "WITH s AS (SELECT 1) INSERT OR IGNORE INTO t SELECT * FROM s",
        'WITH s AS (SELECT $1, $2) /* now */ UPDATE "t" SET a = 1',
        "WITH gone AS (\n DELETE FROM t RETURNING a) SELECT count(*) FROM gone",
    ],
)
def test_writes(statement):
    assert is_write(statement, no_rows=False)


@pytest.mark.parametrize(
    "statement",
    [
        "",
        "SELECT * FROM t FOR UPDATE",
        "-- delete from t\nSELECT 1",
        "/* never closed, delete",
        "EXPLAIN DELETE FROM t",
        "SAVEPOINT updates",
        "WITH s AS (SELECT * FROM t WHERE a IN (1) FOR UPDATE) SELECT (replace(a, 'b', 'c')), (update + 1) FROM s",
        "WITH s AS (SELECT '(delete from t', E'\\' (delete from t', $$(delete from t$$, $q$(delete from t$q$) SELECT 1",
        'WITH s AS (SELECT 1 AS "(delete from t") -- ) delete from t\nSELECT 1',
    ],
)
def test_reads(statement):
    assert not is_write(statement, no_rows=False)


def test_commits():
    assert is_commit(" commit;") and is_commit("END") and not is_commit("SELECT 'commit'")
