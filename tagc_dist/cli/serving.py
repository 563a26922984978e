"""The commands that take a finished run."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import tagc_dist
from tagc_dist.cli import printing, tables
from tagc_dist.cli.app import PLAIN, import_libraries
from tagc_dist.errors import TagcError

if TYPE_CHECKING:
    from tagc_dist.recommender.recommender import Recommender


def _file(about: str) -> Any:
    return typer.Option(metavar="FILE", help=about)


RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="The folder of a finished run, or of its model.")]
Out = Annotated[str | None, _file("A .parquet or .csv file. Without it, a table is printed.")]
Top = Annotated[int, typer.Option(metavar="K", help="The length of each list.")]
History = Annotated[str | None, _file("Rows of user and item that the model does not have.")]
Allow = Annotated[str | None, _file("Offer only the items in this list. With a user column, it applies per user.")]
Block = Annotated[str | None, _file("Never offer the items in this list. With a user column, it applies per user.")]
Active = Annotated[str | None, typer.Option(metavar="SPAN", help="Only items used in the log's last 90d, say.")]
Titles = Annotated[str | None, _file("Rows of item and title.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]

commands = typer.Typer(**PLAIN)


@commands.command()
def recommend(
    run: RunFolder,
    out: Out = None,
    top: Top = 10,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="For this user. It may be repeated.")] = None,
    users: Annotated[str | None, _file("For the users in this list.")] = None,
    history: History = None,
    allow: Allow = None,
    block: Block = None,
    again: Annotated[bool, typer.Option("--again", help="Also offer items that the user has.")] = False,
    active_within: Active = None,
    titles: Titles = None,
) -> None:
    """Give lists for the users of --user, --users and --history, or else for all known users."""
    if user and users:
        raise TagcError("Give either --user or --users.")
    model = _load(run)
    options: dict[str, Any] = {
        "history": history,
        "top": top,
        "allow": allow,
        "block": block,
        "again": again,
        "active_within": active_within,
        "titles": titles,
    }
    if out is None:
        tables.print_lists(model.recommendations(user or users, **options))
    else:
        print(f"Wrote {model.write_recommendations(out, user or users, **options):,} recommendations to {out}")


@commands.command()
def similar(
    run: RunFolder,
    items: Annotated[list[str] | None, typer.Argument(metavar="[ITEM]...", help="Default: all.")] = None,
    out: Out = None,
    top: Top = 10,
    allow: Annotated[str | None, _file("Give only the items in this list.")] = None,
    block: Annotated[str | None, _file("Never give the items in this list.")] = None,
    active_within: Active = None,
    titles: Titles = None,
) -> None:
    """Give the items that are most like each of these."""
    model = _load(run)
    options: dict[str, Any] = {
        "top": top,
        "allow": allow,
        "block": block,
        "active_within": active_within,
        "titles": titles,
    }
    if out is None:
        tables.print_lists(model.similarities(items or None, **options))
    else:
        print(f"Wrote {model.write_similarities(out, items or None, **options):,} similar items to {out}")


@commands.command()
def explain(
    run: RunFolder, user: str, item: str, history: History = None, titles: Titles = None, as_json: AsJson = False
) -> None:
    """Show what a user's items and tasks add to the score of an item."""
    model = _load(run)
    explanation = model.explain(user, item, history=history)
    if as_json:
        print(json.dumps(vars(explanation), indent=2, default=lambda table: table.to_pylist()))
    else:
        tables.print_explanation(explanation, model.catalogue.labels(titles))


@commands.command()
def export(
    run: RunFolder,
    out: Annotated[str, _file("A .parquet file.")],
    only: Annotated[Literal["users", "items"] | None, typer.Option(help="Default: both.")] = None,
    history: History = None,
) -> None:
    """Write user and item vectors whose inner product is the model's score."""
    print(f"Wrote {_load(run).export(out, history=history, only=only):,} vectors to {out}")


@commands.command()
def evaluate(
    run: RunFolder,
    data: Annotated[str, _file("Rows of user and item that the model did not train on.")],
    history: History = None,
    repeats: Annotated[Literal["skip", "count"] | None, typer.Option(help="Of items that a user has already.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how well a model finds these pairs."""
    found = _load(run).evaluate(data, history=history, repeats=repeats)
    if as_json:
        print(json.dumps(dataclasses.asdict(found), indent=2))
    else:
        rows = {"model": found.metrics, "popularity": found.popularity, "buy it again": found.buy_again}
        printing.print_figures("data", found.cold_start["users"], rows, found.cold_start)


@commands.command()
def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="The folders of finished runs or studies.")],
    out: Annotated[str, _file("An .html file.")],
    titles: Titles = None,
) -> None:
    """Write one self-contained page about one run or several."""
    import_libraries()
    tagc_dist.report(runs, out, titles=titles)
    print(f"Wrote {out}")


def _load(run: str) -> "Recommender":
    import_libraries()
    return tagc_dist.load(run)
