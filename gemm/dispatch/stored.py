"""The JSON files that users keep, each of which says which version of its format it has."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gemm.errors import GemmError
from tcgen05.runtime.bundle import replacing

T = TypeVar("T")


class FileFormat(NamedTuple):
    name: str
    version: int
    command: str
    """The one that makes such a file."""

    def read(self, path: Path, parse: Callable[[Any], T]) -> T:
        """What `parse` makes of the file's content. If it fails, the file is taken to be damaged."""
        try:
            content = json.loads(path.read_text("utf-8-sig"))
            if (version := int(content["version"])) == self.version:
                return parse(content)
        except OSError as error:
            raise GemmError(f"the {self.name} {path} cannot be read ({error.strerror}): check the path") from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            remedy = f"make it again with `{self.command}`"
            raise GemmError(f"{path} is not a whole {self.name} ({error!r}): {remedy}") from None
        raise GemmError(f"{path} has format {version}, and this release reads format {self.version}: upgrade tcgen05")

    def write(self, path: Path, **content: Any) -> None:
        """Readers see the old file or the new, never a part."""
        with replacing(path) as partial:
            partial.write_text(json.dumps({"version": self.version, **content}, indent=1) + "\n", "utf-8")
