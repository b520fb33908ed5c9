"""The command line. It imports nothing heavy, so that --help is instant."""

import argparse
from typing import Any, NoReturn

from streamreg import __version__
from streamreg.names import split_list
from streamreg.secrets import redact

_SOURCE = (
    "a DuckDB, SQLite, Parquet or CSV file, a folder or glob of them, a database URL, or env:NAME for a URL in that "
    "variable"
)
_EXAMPLES = """examples:
  streamreg demo
  streamreg fit 'log(price) ~ size + city' shop.duckdb --table sales --save m.sreg
  streamreg predict m.sreg new.parquet --interval prediction --output out.parquet
  streamreg refresh m.sreg 'y ~ x' env:WAREHOUSE --table sales --partition day

Each command has its own --help."""
_FORMULA = """formulas:
  y ~ x + log(z) + city           text columns are categories; C(code) makes one of a number
  y ~ a * b - 1                   an interaction with its main effects, and no intercept
  y ~ `unit price` + I(x**2)      backticks for odd names, I() for arithmetic
  y ~ .                           every other column
  y ~ x | firm + year             absorbed fixed effects
  y ~ x | price ~ cost            price instrumented by cost"""


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {redact(message)}. See `{self.prog} --help`.\n")


def _window(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _rows(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("which rows")
    group.add_argument("--table", help="may be schema.table; not needed where there is only one")
    group.add_argument(
        "--query", metavar="SQL", help="a SELECT to use instead of a table; a file is called `data` in it"
    )
    group.add_argument("--where", metavar="SQL", help="a condition on the rows")


def _reading(parser: argparse.ArgumentParser) -> Any:
    _rows(parser)
    group = parser.add_argument_group("for a CSV file that is ambiguous")
    group.add_argument("--separator", metavar="CHAR", help="such as ';' or tab")
    group.add_argument("--decimal", metavar="MARK", help="'.' or ','")
    group.add_argument("--encoding", help="such as cp1252")
    group.add_argument("--skip-rows", type=int, metavar="N", help="lines above the header")
    group.add_argument(
        "--missing",
        action="append",
        metavar="WORD",
        help="a word that means missing, in place of the usual ones; repeatable",
    )
    group.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    group.add_argument("--quote", metavar="CHAR", help="the quote mark, or '' for none")
    group = parser.add_argument_group("execution (never changes the answer)")
    group.add_argument("--batch-rows", type=int, metavar="N", help="rows read at a time")
    group.add_argument("--threads", type=int, metavar="N", help="default: all cores")
    group.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, default=True, help="a progress bar, on a terminal"
    )
    return group


def _fitting(parser: argparse.ArgumentParser, by: bool = True) -> None:
    parser.epilog = _FORMULA
    parser.add_argument("formula", help="such as 'y ~ x + city'")
    parser.add_argument("source", help=_SOURCE)
    group = parser.add_argument_group("model")
    if by:
        group.add_argument(
            "--by", action="extend", type=split_list, metavar="COLUMNS", help="a fit for each group, as a,b"
        )
    group.add_argument("--weights", metavar="COLUMN", help="precision weights")
    group.add_argument("--frequency", metavar="COLUMN", help="how many rows each row stands for")
    group.add_argument("--vcov", metavar="KIND", help="iid (default), or HC0 to HC3 for robust errors")
    group.add_argument(
        "--cluster", action="extend", type=split_list, metavar="COLUMNS", help="clustered errors, on one column or two"
    )
    group.add_argument("--family", help="gaussian (default), binomial or poisson")
    group.add_argument("--offset", metavar="COLUMN", help="of a GLM, such as 'log(exposure)'")
    group.add_argument("--smearing", action="store_true", help="one more pass, for predicting y from a fit of log(y)")
    _reading(parser).add_argument("--strategy", help="auto (default), stream, or sql to sum inside the database")


def _printing(parser: argparse.ArgumentParser, save: bool = False, results: str | None = None) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--format", choices=["text", "json", "csv", "markdown"], default="text")
    group.add_argument("--level", type=float, default=0.95, help="of the intervals (default 0.95)")
    if save:
        group.add_argument("--save", metavar="FILE", help="save the model, as in m.sreg")
    if results:
        group.add_argument(
            "--results", metavar="DATABASE", help="write the tables NAME_coefficients and NAME_statistics there"
        )
        group.add_argument("--results-name", metavar="NAME", help="default: the model file's name, else streamreg")
        group.add_argument(
            "--if-exists",
            choices=["error", "replace", "append"],
            default=results,
            help=f"for those tables (default {results})",
        )


def _scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--interval", choices=["confidence", "prediction"], help="for the mean response, or for a new observation"
    )
    parser.add_argument("--level", type=float, default=0.95, help="of the interval (default 0.95)")
    parser.add_argument(
        "--scale",
        choices=["response", "link", "original"],
        default="response",
        help="link: a GLM's linear predictor; original: y from log(y)",
    )
    parser.add_argument(
        "--keep",
        action="extend",
        type=split_list,
        metavar="COLUMNS",
        help="the input columns to pass through (default all)",
    )
    parser.add_argument("--prefix", default="", help="for the names of the new columns")
    parser.add_argument(
        "--if-exists",
        choices=["error", "replace", "append"],
        help="by default a table or view that exists is an error, and so is a file other than earlier predictions",
    )


def _penalty(parser: argparse.ArgumentParser, default: str | None) -> None:
    group = parser.add_argument_group("penalty")
    group.add_argument("--penalty", choices=["ridge", "lasso", "elastic_net"], default=default)
    group.add_argument("--alphas", type=int, default=100, metavar="N", help="how many penalties to try (default 100)")
    group.add_argument("--alpha", type=float, action="append", help="one penalty to use instead; repeatable")
    group.add_argument("--l1-ratio", type=float, default=0.5, help="of the elastic net (default 0.5)")
    group.add_argument("--standardize", action="store_true", help="penalise the columns as if each had variance 1")


def build_parser() -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    root = _ArgumentParser(
        prog="streamreg",
        description="Linear regression on tables larger than RAM, where they live.",
        epilog=_EXAMPLES,
        formatter_class=style,
    )
    root.add_argument("--version", action="version", version=f"streamreg {__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, model: bool = True) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=purpose, description=purpose, formatter_class=style, allow_abbrev=False)
        if model:
            parser.add_argument("model", help="a saved model, such as m.sreg")
        return parser

    command("demo", "fit a generated table in an embedded DuckDB", False).add_argument(
        "--rows", type=int, default=2_000_000
    )

    _fitting(parser := command("fit", "fit a model", False))
    _printing(parser, save=True, results="error")

    parser = command("predict", "predict each row of a source")
    parser.add_argument("source", help=_SOURCE)
    parser.add_argument("--output", help="a .parquet or .csv file, or a database; default: CSV on standard output")
    parser.add_argument(
        "--output-table", metavar="TABLE", help="the table to write, in --output or else in the source's database"
    )

    _scoring(parser)
    _reading(parser)

    parser = command("show", "print a saved model, or a table that follows from it")
    parser.add_argument(
        "what",
        nargs="?",
        choices=["glance", "effects", "anova", "vif", "standardized", "rolling"],
        help="default: the summary",
    )
    parser.add_argument(
        "--type", type=int, choices=[1, 2], default=1, help="of the ANOVA: sequential (default) or type II"
    )
    parser.add_argument(
        "--window", type=int, metavar="N", help="for rolling: partitions in each fit; default: all up to each one"
    )
    _printing(parser, results="error")

    _fitting(parser := command("refresh", "build a model, or bring it up to date by reading only what changed"))
    group = parser.add_argument_group("refresh")
    group.add_argument(
        "--partition", metavar="COLUMN", help="a column or an expression; a timestamp goes by day; default: each file"
    )
    group.add_argument(
        "--window", type=_window, metavar="N", help="fit only the last N partitions, from now on; `all` undoes it"
    )
    group.add_argument(
        "--lookback",
        type=int,
        metavar="N",
        help="promise that only the newest stored partition and N before it can change",
    )
    group.add_argument("--rebuild", action="store_true", help="discard the stored statistics and start again")
    _printing(parser, results="append")

    parser = command("merge", "combine models fitted on separate shards", False)
    parser.add_argument("models", nargs="+", metavar="model")
    _printing(parser, save=True, results="error")

    parser = command("report", "write a page that shows whether the model fits")
    parser.add_argument("source", help=_SOURCE)
    parser.add_argument("--output", default="report.html", help="default: report.html")
    _reading(parser)

    parser = command("diagnose", "print the report's tests, or its most influential rows")
    parser.add_argument("source", help=_SOURCE)
    parser.add_argument("what", nargs="?", choices=["tests", "influence"], default="tests")
    _reading(parser)
    _printing(parser)

    parser = command("test", "test linear restrictions, or a nested model")
    parser.add_argument("hypothesis", nargs="*", help="such as 'a = 0, 2*b - c = 1', or the name of a term")
    parser.add_argument("--against", metavar="MODEL", help="a nested model: a saved one, or a formula")
    _printing(parser)

    parser = command("submodel", "fit some of a saved model's terms, with no scan")
    parser.add_argument("formula")
    _printing(parser, save=True, results="error")

    _penalty(parser := command("penalize", "ridge, lasso or elastic net from a saved model, with no scan"), "lasso")
    _printing(parser, save=True)

    _fitting(parser := command("cv", "cross-validate a fit, or choose a penalty, in one scan", False), by=False)
    parser.add_argument("--folds", type=int, default=10, help="default 10")
    parser.add_argument(
        "--fold-key", action="extend", type=split_list, metavar="COLUMNS", help="rows that share it share a fold"
    )
    parser.add_argument("--seed", type=int, default=0)
    _penalty(parser, None)
    _printing(parser, save=True)

    _fitting(command("sql", "print the queries of a fit inside the database, without running it", False))

    parser = command("export", "print a SELECT that scores rows inside a database, or create it as a view")
    parser.add_argument("source", nargs="?", help="the database; or give --dialect, to write SQL without connecting")
    parser.add_argument("--view", metavar="NAME", help="create this view instead of printing")
    parser.add_argument("--dialect", help="duckdb, postgresql, mariadb, mysql, sqlite, mssql, snowflake or bigquery")
    _scoring(parser)
    _rows(parser)
    return root
