"""Rank the result of a DuckDB query, and join the ranks back by id."""

import duckdb

import kvgraph as kg

db = duckdb.connect()
db.execute("""
    create table accounts as from (values
        (101, 'Ada'), (102, 'Bo'), (103, 'Cy'), (104, 'Di'), (105, 'Ed')
    ) t(id, name);
    create table payments as from (values
        (101, 103, 250), (102, 103, 900), (104, 103, 120), (103, 101, 400), (104, 102, 15)
    ) t(payer, payee, amount);
""")

# Both relations stream into the graph. Ed pays nobody, and is a vertex all the same.
graph = kg.read(
    db.sql("select payer, payee from payments where amount >= 100"),
    source="payer",
    target="payee",
    vertices=db.sql("select id from accounts"),
)
db.register("ranks", kg.pagerank(graph).to_arrow().rename_columns(["id", "rank"]))

for name, rank in db.sql(
    "select name, rank from accounts join ranks using (id) order by rank desc, id"
).fetchall():
    print(f"{name:<4}{rank:.3f}")
