"""`paraserve models` and `paraserve pull`"""

from typing import Annotated

import typer
from rich import box
from rich.table import Table

from paraserve.cli import console
from paraserve.cli import shared_options as shared
from paraserve.serving import logs


def models(hub: shared.HubChoice = shared.ENGINE.hub) -> None:
    """List the models that can be had by name."""
    from paraserve.models.store.catalogue import CATALOGUE
    from paraserve.models.store.lookup import on_disk

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Name", no_wrap=True)
    for heading in ("Languages", "MB", "Licence", "On disk", "Note"):
        table.add_column(heading, justify="right" if heading == "MB" else "left", overflow="fold")
    for entry in CATALOGUE.values():
        state = "yes" if on_disk(entry, hub) else "no"
        table.add_row(
            entry.name,
            " ".join(entry.languages),
            str(entry.megabytes),
            entry.licence,
            state,
            entry.about,
        )
    console.print_table(table)


def pull(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="Names, hub ids or folders.")
    ],
    device: shared.Device = "auto",
    precision: shared.PrecisionChoice = shared.ENGINE.precision,
    hub: shared.HubChoice = shared.ENGINE.hub,
    cache_dir: shared.CacheDir = shared.ENGINE.cache_dir,
) -> None:
    """Download models and prepare them for this machine, so that later starts are quick."""
    from paraserve.models.loading import load_model
    from paraserve.models.store.lookup import find_model
    from paraserve.runtime.device import choose_device

    logs.start()
    options = shared.engine_options(device, precision, None, hub, cache_dir)
    chosen = choose_device(options.device, precision)
    for name in names:
        folder = find_model(name, hub)
        load_model(folder, chosen, options)
        print(folder.path)
