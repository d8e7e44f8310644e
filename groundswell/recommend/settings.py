"""The `[recommend]` section of the settings."""

from typing import Literal

from pydantic import Field

from groundswell.settings_base import SettingsSection

Method = Literal["blend", "hybrid", "popularity"]


class RecommendSettings(SettingsSection):
    method: Method = "blend"
    """`blend` weighs every signal on held-out data. `hybrid` is the write-up's rating plus mean Jaccard."""
    count: int = Field(default=10, ge=1, le=500)
    """Recommendations for each member, and neighbours for each song and member."""
    new_song_slots: int = Field(default=0, ge=0, le=500)
    """The last ranks of a list that may go to unplayed songs whose audio is similar to the member's songs."""
    artist_penalty: float = Field(default=0.3, ge=0, le=100)
    """Subtracted from a song's score, which is a log odds, for each earlier song of its artist beyond the first."""
    private_kinds: tuple[str, ...] = ("save", "message")
    """Kinds of feedback and connection that others cannot see. They never feed what is said about another member."""
    ease_songs: int = Field(default=6000, ge=2, le=20_000)
    """EASE models this many of the most shared songs. Its memory grows with the square, and its time with the cube."""
    test_share: float = Field(default=0.2, gt=0, le=0.5)
    """The share of the data, the latest where it is dated, that the evaluation holds out."""
    seed: int = Field(default=0, ge=0)
    """Seeds the splits and the matrix factorisation."""
