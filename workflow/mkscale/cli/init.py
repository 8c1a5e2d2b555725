"""`mkscale init`: an editable copy of the packaged configs, examples and profiles."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mkscale.files import replacing
from mkscale.snakemake_api import WORKFLOW

DESCRIPTION = "Write an editable config/ and profiles/. Files that exist are kept."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: here"
    )


def init(given: Namespace) -> int:
    folder: Path = given.folder
    for top in ("config", "examples", "profiles"):
        files = (path for path in (WORKFLOW / top).rglob("*") if path.is_file())
        for source in sorted(path for path in files if path.suffix != ".pyc"):
            target = folder / source.relative_to(WORKFLOW)
            if target.exists():
                print(f"kept   {target}")
                continue
            with replacing(target) as partial:
                partial.write_bytes(source.read_bytes())
            print(f"wrote  {target}")
    print(f"Edit {folder / 'config/config.yaml'}, then use `mkscale run` in {folder.resolve()}.")
    return 0
