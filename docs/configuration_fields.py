"""A Griffe extension that keeps the reference of the kernels' configurations to what their users choose."""

from typing import Any

import griffe


class ConfigurationFields(griffe.Extension):
    """What a configuration derives is for its kernel, and may change in any release."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.path.startswith("gemm.kernels.configs.") and cls.name.endswith("Config"):
            for member in cls.members.values():
                if member.is_function or member.labels & {"property", "cached"}:
                    member.docstring = None  # which leaves it out
