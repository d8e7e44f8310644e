"""All settings: `groundswell.toml`, then overrides such as `hits.first_listens=10`."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from groundswell.audio.settings import AudioSettings
from groundswell.community.settings import CommunitySettings
from groundswell.errors import UserError
from groundswell.hits.settings import HitsSettings
from groundswell.inputs.settings import CrawlSettings, ScheduleSettings, ServicesSettings, SiteSettings
from groundswell.places.settings import PlacesSettings
from groundswell.popularity.settings import PopularitySettings
from groundswell.recommend.settings import RecommendSettings
from groundswell.settings_base import SettingsSection
from groundswell.social.settings import SocialSettings
from groundswell.trends.settings import TrendsSettings

_SERVER = r"[\w.-]+(:\d{1,5})?"


class ComputeSettings(SettingsSection):
    memory_limit_gb: float = Field(default=3, ge=0.25)
    """Memory that a step's queries may use before they spill to disk. It never changes a result."""


class ClusterSettings(SettingsSection):
    redis: str = ""
    """The workers' queue, such as `redis://10.0.0.2:6379`. Setting it turns the cluster on. A password goes in
    GROUNDSWELL_REDIS_PASSWORD."""
    postgres: str = ""
    """The database for a cluster's run history, such as `postgresql://groundswell@10.0.0.2/groundswell`. Its
    password goes in GROUNDSWELL_POSTGRES_PASSWORD."""
    shard_count: int = Field(default=4, ge=1, le=256)
    """The minimum number of shards of a heavy asset. About twice the number of workers keeps them all busy."""
    redelivery_timeout_s: int = Field(default=120, ge=1)
    """How long after a worker took an unfinished step Redis hands it to another, in case the first was killed."""

    @property
    def is_on(self) -> bool:
        return bool(self.redis)

    @model_validator(mode="after")
    def _validate_urls(self) -> Self:
        for name, url in (("REDIS", self.redis), ("POSTGRES", self.postgres)):
            if re.search(r"//[^@]*:.*@|password=", url):
                raise ValueError(f"take the password out of the URL, and set GROUNDSWELL_{name}_PASSWORD")
        if self.is_on and not re.fullmatch(rf"redis://([^@/]+@)?{_SERVER}(/\d*)?", self.redis):
            raise ValueError("write cluster.redis like redis://HOST:6379")
        if self.is_on and not re.fullmatch(rf"postgres(ql)?://[^@/]+@{_SERVER}/[^?]+(\?.*)?", self.postgres):
            raise ValueError("write cluster.postgres like postgresql://USER@HOST/DATABASE")
        return self


class DagsterSettings(SettingsSection):
    key_prefix: str = Field(default="", pattern=r"^(\w+(/\w+)*)?$")
    """A prefix for every asset key, such as `music` or `vendor/music`, for a shared Dagster deployment."""


class PublishSettings(SettingsSection):
    url: str = Field(default="", pattern=r"^(|s3://[^/@:]+(/.*)?|[/~].*)$")
    """Where the daily job publishes the views: an absolute directory, or `s3://BUCKET/PREFIX`."""
    personal_views: list[str] = []
    """Views that name listeners or members, such as `recommendations`, to publish too."""


class Settings(SettingsSection):
    compute: ComputeSettings = ComputeSettings()
    cluster: ClusterSettings = ClusterSettings()
    dagster: DagsterSettings = DagsterSettings()
    publish: PublishSettings = PublishSettings()
    crawl: CrawlSettings = CrawlSettings()
    services: ServicesSettings = ServicesSettings()
    site: SiteSettings = SiteSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    trends: TrendsSettings = TrendsSettings()
    popularity: PopularitySettings = PopularitySettings()
    social: SocialSettings = SocialSettings()
    hits: HitsSettings = HitsSettings()
    places: PlacesSettings = PlacesSettings()
    community: CommunitySettings = CommunitySettings()
    recommend: RecommendSettings = RecommendSettings()
    audio: AudioSettings = AudioSettings()


def load_settings(path: Path, overrides: Iterable[str] = ()) -> Settings:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    for override in overrides:
        values = _merge_values(values, _parse_override(override))
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise UserError(" ".join(_format_validation_error(error_details) for error_details in error.errors())) from None


def iterate_settings(section: SettingsSection, prefix: str = "") -> Iterator[tuple[str, Any, FieldInfo]]:
    """Each setting's dotted name, value and declaration."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, SettingsSection):
            yield from iterate_settings(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value, field


def get_section_name(section_type: type[SettingsSection]) -> str:
    """The dotted name of a section, such as `audio.analysis`."""
    return _index_sections(Settings)[section_type]


@cache
def _index_sections(parent: type[SettingsSection], prefix: str = "") -> dict[type[SettingsSection], str]:
    names: dict[type[SettingsSection], str] = {}
    for name, field in parent.model_fields.items():
        if isinstance(field.default, SettingsSection):
            names |= {type(field.default): f"{prefix}{name}"} | _index_sections(type(field.default), f"{prefix}{name}.")
    return names


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, value = override.partition("=")
    # A shell strips the quotes from places.test="paper", so a bare word is taken as text.
    for text in (override, f"{key}='''{value}'''") if equals else ():
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            continue
    raise UserError(f"Cannot read the setting {override!r}. Write it like hits.first_listens=10.")


def _merge_values(base: Any, update: Any) -> Any:
    if isinstance(base, dict) and isinstance(update, dict):
        return base | {key: _merge_values(base.get(key), value) for key, value in update.items()}
    return update


def _format_validation_error(error_details: Any) -> str:
    name = ".".join(str(part) for part in error_details["loc"])
    if error_details["type"] != "extra_forbidden":
        return f"The setting {name} is wrong: {error_details['msg'].removeprefix('Value error, ')}."
    if isinstance(error_details["input"], dict) and error_details["input"]:
        name += f".{next(iter(error_details['input']))}"
    near_matches = difflib.get_close_matches(
        name, [setting_name for setting_name, _, _ in iterate_settings(Settings())], n=1
    )
    hint = f"Did you mean {near_matches[0]}? " if near_matches else ""
    return f"There is no setting {name}. {hint}`groundswell settings` lists them all."
