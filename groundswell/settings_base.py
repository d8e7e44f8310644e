"""The base of every section of `groundswell.toml`."""

from pydantic import BaseModel, ConfigDict


class SettingsSection(BaseModel):
    """Typed, bounded settings that reject unknown keys. A field's docstring is its reference entry."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)
