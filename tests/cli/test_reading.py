"""Columns, headers and comments: what is read unasked, what asks, and where its advice leads."""

import ast
import re
from pathlib import Path

import pytest
import typer.main

import kvgraph as kg
from kvgraph import cli
from tests.io.helpers import load


def written(rows, name="in.txt"):
    Path(name).write_text(rows.replace(" / ", "\n") + "\n")
    return name


def edges(text):
    """`a>b>2 b>c>3` as the rows of a CSV file."""
    return sorted(edge.split(">") for edge in text.split())


@pytest.mark.parametrize(
    "header",
    [
        "hash,from_address,to_address,value",
        "call_id,caller,callee",
        "timestamp,sender,receiver,amount",
        "count,word1,word2",
        "edge_id,a,b",
        "duration,start_station_id,end_station_id",
        "time,source,dest",
        "step,nameOrig,nameDest",
        "id,qid1,qid2,question1,question2",
        "start_time,SOURCEID,TARGETID,end_time",
        "ride,start_station_id,end_station_id,start_station_name,end_station_name",
    ],
)
def test_a_pair_of_names_wherever_it_stands(header):
    rest = ",5" * (header.count(",") - 2)
    assert load(written(f"{header} / x9,ann,bob{rest} / x8,bob,cy{rest}")).edges == [
        ("ann", "bob"),
        ("bob", "cy"),
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("head,relation,tail / ann,likes,bob", "ann>bob"),
        ("tail,head / ann,bob", "ann>bob"),
        ("child,parent / ann,bob", "bob>ann"),
        ("user,item,start_time,end_time / ann,tea,1,2", "ann>tea"),
        (":START_ID(User),:END_ID(Film),:TYPE / 1,2,SAW / 2,3,SAW", "User:1>Film:2 User:2>Film:3"),
        (":START_ID(User),:END_ID(User),weight:double / 1,2,0.5", "1>2>0.5"),
        (
            "source_dataset_l,source_dataset_r,unique_id_l,unique_id_r,match_probability"
            " / a,b,1,2,0.9 / a,b,2,3,0.96",
            "a:1>b:2>0.9 a:2>b:3>0.96",
        ),
        ("match_weight,match_probability,unique_id_l,unique_id_r,name_l,name_r / 3,0.9,1,2,x,y", "1>2>0.9"),
        (",nodeA,nodeB / 0,ann,bob / 1,bob,cy", "ann>bob bob>cy"),
        (",who,whom / 0,ann,bob / 1,bob,cy", "ann>bob bob>cy"),
        (",0,1 / 0,5,6 / 1,6,7 / 2,7,8", "5>6 6>7 7>8"),
        ('"","V1","V2" / "1","ann","bob" / "2","bob","cy"', "ann>bob bob>cy"),
        ('"from" "to" / "1" 10 11 / "2" 11 12', "10>11 11>12"),
        ('"from" "to" "weight" / "4" 10 11 0.5 / "2" 11 12 2', "10>11>0.5 11>12>2"),
        (",source,target / ,1,2 / ,2,3", "1>2 2>3"),
        (",1,2,5 / ,2,3,6", "1>2>5 2>3>6"),
        ("#node1\tnode2\tscore / A\tB\t0.9", "A>B"),
        ("#Interaction ID\tGene A\tGene B / 7\tTP53\tMDM2", "TP53>MDM2"),
        ("gene1 gene2 / A B / B C", "A>B B>C"),
        ("ann bo / bo cy / di ed / 9 0", "ann>bo bo>cy di>ed 9>0"),
        ('from to note / ann bo "x, y" / bo cy "z, w"', "ann>bo bo>cy"),
        (",a,b,c / a,0,1,0 / b,0,0,1 / c,1,0,0", "a>b>1 b>c>1 c>a>1"),
        ("from,to / Shell,BP / Total,BP", "Shell>BP Total>BP"),
        ("Source Dataset L,Source Dataset R,Unique Id L,Unique Id R / a,b,1,1", "a:1>b:1"),
        ("sep=; / ;a;b / a;0;2 / b;0;0", "a>b>2"),
        ("Weekly report / 1\t2 / 2\t3", "1>2 2>3"),
        ("# A to B / 1 2 3", "1>2>3"),
        ("(a) (b)", "(a)>(b)"),
        ("V1,V2,V3 / ann,bob,0.5", "ann>bob"),
        ("a b / b c", "a>b b>c"),
        ("BRCA1 BRCA2 / TP53 BRCA1", "BRCA1>BRCA2 TP53>BRCA1"),
        ("%12 12 2 / 1 2 0.5 / 2 3 1.5", "1>2>0.5 2>3>1.5"),
        ("#old new / ann bob", "ann>bob"),
        ("1\t2 / 3 4 / 5\t6", "1>2 3>4 5>6"),
        (" / ".join(["1\t2"] * 1500 + ["3 4", "5\t6"]), "1>2 " * 1500 + "3>4 5>6"),
        ("1::7::5::978300760", "1>7>5"),
        ("from,to / ann,NA / NA,3", "ann>NA NA>3"),
        ("userId,movieId,rating / 1,7,4.0 / 2,8,5.0", "1>7 2>8"),
        ("1 2 5 / 2 3 6 / 3 1 7", "1>2>5 2>3>6 3>1>7"),
    ],
    ids=lambda value: value[:40],
)
def test_read_unasked(kvgraph, rows, expected):
    assert sorted(kvgraph("build -o -", written(rows)).rows) == edges(expected)


@pytest.mark.parametrize(
    ("rows", "flags", "expected"),
    [
        (
            "month,page,next_page,clicks / 2001-01,A,B,5",
            "--source-column page --target-column next_page",
            "A>B",
        ),
        ("user,item,tag1,tag2 / ann,tea,x,y", "--source-column user --target-column item", "ann>tea"),
        ("drug,target,source / d,p,web", "--source-column drug --target-column target", "d>p"),
        ("userId,movieId,rating / 1,2,4.0 / 2,3,5.0", "--bipartite", "userId:1>movieId:2 userId:2>movieId:3"),
        ("boss,clerk / 1,2 / 2,3", "--no-bipartite", "1>2 2>3"),
        ("ann #tea / #tea bob / bob #jam", "--no-comments", "ann>#tea #tea>bob bob>#jam"),
        ("# tags / #tea bob / bob #jam", "--no-comments", "#tea>bob bob>#jam"),
        ("#tea #jam / #jam #bun", "--no-comments", "#tea>#jam #jam>#bun"),
        ("ann #tea / #old row", "--comments", "ann>#tea"),
        ("from,to / 1,2 / #2,3", "--comments", "1>2"),
        ("4 2 / 0 1 / 2 3", "--skip-lines 1", "0>1 2>3"),
        ("4 2 / 0 1 / 2 3", "--no-header", "4>2 0>1 2>3"),
        ("# roads / 4 2 / 0 1 7 / 2 3 8", "--skip-lines 2", "0>1>7 2>3>8"),
        ("BRCA1 BRCA2 / TP53 MDM2", "--no-header", "BRCA1>BRCA2 TP53>MDM2"),
        ('A\t"B\t1 / B\tC\t1 / C\tD"\t1 / D\tA\t1', "--no-quotes", 'A>"B>1 B>C>1 C>D">1 D>A>1'),
        *(
            (f"from,to / 1,2 / 3,{x} / 10,{x}", "--drop-missing", "1>2")
            for x in ("NA", "NULL", r"\N", "NaN", "")
        ),
        ("from,to,weight / a,b,2 / b,c,NA / c,d,", "--drop-missing", "a>b>2"),
        ("source,target,weight / 1,2,3 / 2,3,4 / Total,2,7", "--where source!=Total", "1>2>3 2>3>4"),
        ("source,target / a,b / b,c / Total,2", "--where source!=Total", "a>b b>c"),
        ("day,from,to / mon,1,2 / tue,2,3 / Total,3,5", "--where day!=Total", "1>2 2>3"),
        ("source;target;weight / a;b;1.200 / b;c;300", "--decimal ,", "a>b>1200 b>c>300"),
        ("source;target;weight / a;b;1.200 / b;c;300", "--decimal .", "a>b>1.2 b>c>300"),
        ('source,target,weight / a,b,"1,200.5" / b,c,3', "--decimal .", "a>b>1200.5 b>c>3"),
        ("0,1,0,0 / 0,0,1,0 / 0,0,0,1 / 1,0,0,0", "--format delimited", "0>1>0 0>0>1 0>0>0 1>0>0"),
        ("0,1,0,0 / 0,0,1,0 / 0,0,0,1 / 1,0,0,0", "--format matrix", "0>1>1 1>2>1 2>3>1 3>0>1"),
        ("cat\teats\tfish / cow\teats\tgrass", "--source-column 0 --target-column 2", "cat>fish cow>grass"),
        ("ZZ,9,AAA,1,BBB,2,,0,737", "--source-column 2 --target-column 4", "AAA>BBB"),
        ("ZZ,9,AAA,1,BBB,2,,0,737", "--source-column 3 --target-column 5", "1>2"),
        ("1 knows 2 / 2 knows 3", "--source-column 0 --target-column 2", "1>2 2>3"),
        ("2024-01-05,1,2", "--source-column 1 --target-column 2", "1>2"),
    ],
)
def test_asks_and_its_advice_gives_the_graph(kvgraph, rows, flags, expected):
    error = kvgraph("build -o -", written(rows)).error
    assert set(re.findall("--[a-z-]+", flags)) <= set(re.findall("--[a-z-]+", error))
    assert "in.txt, line" in error and "--no-weight" not in error
    assert sorted(kvgraph(f"build -o - in.txt {flags}").rows) == edges(expected)


def test_naming_users_and_items_still_asks(kvgraph):
    name = written("time,userId,movieId / 5,1,2 / 6,2,3")
    assert "--bipartite" in kvgraph("info --source-column userId --target-column movieId", name).error


def test_shortest_paths_ask_about_numbers_that_were_passed_over(kvgraph):
    name = written("u,v,key,length / 1,2,0,10 / 2,3,0,10 / 1,3,0,500")
    assert re.search("'key', 'length'.*--weight-column.*--no-weight", kvgraph("sssp --from 1", name).error)
    assert kvgraph("sssp --from 1 -o - --weight-column length", name).values == {"1": 0, "2": 10, "3": 20}
    assert kvgraph("sssp --from 1 -o - --no-weight", name).values == {"1": 0, "2": 1, "3": 1}


def test_results_give_back_the_parts_of_ids(kvgraph):
    ratings = kvgraph("components --bipartite -o -", written("userId,movieId,rating / 1,2,4.0 / 2,3,5.0"))
    assert ratings.out.splitlines() == [
        "id,value,kind,key",
        "movieId:2,movieId:2,movieId,2",
        "movieId:3,movieId:3,movieId,3",
        "userId:1,movieId:2,userId,1",
        "userId:2,movieId:3,userId,2",
    ]
    ends = "--source-column from_bank --source-column from_no --target-column to_bank --target-column to_no"
    payments = kvgraph(f"components -o - {ends}", written("from_bank,from_no,to_bank,to_no / x,1,y,1"))
    assert payments.out.splitlines() == ["id,value,bank,no", "x:1,x:1,x,1", "y:1,x:1,y,1"]


def test_every_summary_names_the_columns_and_the_dropped_rows(kvgraph):
    name = written("time,caller,callee,weight / 1,a,b,2 / 2,,b,3 / 3,b,c,4")
    for command in ("components", "build -o g.kvg"):
        ending = kvgraph(f"{command} --drop-missing --where time<3", name)
        assert ending.facts["columns"] == "source = caller, target = callee, weight = weight"
        assert ending.facts["dropped"].startswith("1 ") and "skipped 1 row " in ending.err
    assert kvgraph("components g.kvg").facts["columns"] == "source = caller, target = callee, weight = weight"
    assert kvgraph("components", written("1 2")).facts["columns"].endswith("column 1, weight = none")


def test_every_flag_that_the_code_names_exists():
    commands = typer.main.get_command(cli.app).commands.values()
    flags = {flag for command in commands for p in command.params for flag in (*p.opts, *p.secondary_opts)}
    named = {
        flag
        for path in Path(kg.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*", node.value)
    }
    assert "--weight-column" in named
    assert named - flags <= {"--help", "--version", "--memory-limit"}  # the last is Dask's


def test_times_in_another_spelling_filter_a_file_and_its_saved_graph(kvgraph):
    Path("paid.csv").write_text("from,to,at\na,b,31/01/2022\nb,c,01/02/2022\n")
    reading = "paid.csv --edge-attribute at --time-format at=%d/%m/%Y"
    assert kvgraph(f"build {reading} -o paid.kvg").status == 0
    for graph in (reading, "paid.kvg"):
        assert kvgraph(f"components {graph} --where at>=2022-02-01 -o -").rows == [["b", "b"], ["c", "b"]]
    assert "--time-format" in kvgraph("components paid.csv --where at>=2022-02-01").error


def test_reachable_reads_its_column_of_times(kvgraph):
    Path("paid.csv").write_text("from,to,At\na,b,01/02/2022\nb,c,31/01/2022\n")
    reading = "paid.csv --time-format %d/%m/%Y"
    assert kvgraph(f"build {reading} --edge-attribute at -o paid.kvg").status == 0
    for graph in (reading, "paid.kvg"):
        rows = kvgraph(f"reachable {graph} --from a --time at -o -").rows
        assert rows == [["a", "2022-01-31"], ["b", "2022-02-01"], ["c", ""]]
    assert kvgraph("reachable paid.kvg --from a --time at").facts["reached"] == "2"
    assert "--time-format" in kvgraph("reachable paid.csv --from a --time at").error
    Path("log.txt").write_text("1 2 100\n2 3 99\n")
    assert kvgraph("reachable log.txt --from 1 --time 2 -o -").rows == [["1", "99"], ["2", "100"], ["3", ""]]
