"""Splits a joint credit into its lead artist and guests, and leaves a band name unsplit.

"Featuring" and its like always separate artists. A comma, "&", "and", "x" or "with" does so only on evidence: who
appears alone, and with how many songs. The result depends on the set of credits, never on their order.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

_FEATURING_WORDS = r"feat\.?|ft\.?|featuring|f/|duet with|introducing|presents|starring|vs\.?|versus"
_JOINING_WORDS = r"&|and|\+|x|×|with"
# For SQL: a name without a match is never split.
SEPARATOR_PATTERN = rf"(?i)[ (\[](?:{_FEATURING_WORDS}|{_JOINING_WORDS}) |[,;] |/"
_FEATURING = re.compile(rf"(?i)(?:,? +(?:- )?| *[(\[])(?:{_FEATURING_WORDS}) +| *[(\[](?:with|&|and) +")
_JOINING = re.compile(rf"(?i)(,? +(?:{_JOINING_WORDS}) +(?!(?:&|and|with) )|[,;] +(?![js]r\b|inc\b|ltd\b)| */ *)")
_BACKING_BAND = re.compile(r"(?i)(?:the|his|her|their|los|su) |.*\b(?:band|orchestra|friends|company|chorus)$")
MIN_BAND_SONG_COUNT = 3  # A credit with fewer songs looks like a collaboration.
MAX_TOKEN_COUNT = 39  # Twenty names and their separators. A longer segment is not split.
# Bands whose names' parts are other artists' names, or look like people's. Evidence alone could split them.
KNOWN_BANDS = (
    *("Above & Beyond", "AC/DC", "Angus & Julia Stone", "Belle and Sebastian", "Black Country, New Road"),
    *("Blood, Sweat & Tears", "Brooks & Dunn", "Chase & Status", "Chloe x Halle", "Coheed and Cambria", "Dan + Shay"),
    *("Crosby, Stills & Nash", "Crosby, Stills, Nash & Young", "Daryl Hall & John Oates", "Earth, Wind & Fire"),
    *("Emerson, Lake & Palmer", "Florence + The Machine", "Hall & Oates", "Ike & Tina Turner", "Iron & Wine"),
    *("Mumford & Sons", "Of Monsters and Men", "Peter, Paul and Mary", "Simon & Garfunkel", "Sleeping with Sirens"),
    *("Sonny & Cher", "Tegan and Sara", "Tomorrow X Together", "Tones and I", "Tyler, The Creator"),
)


@dataclass(frozen=True)
class Credit:
    artists: tuple[str, ...]  # The lead first.
    reason: str


def list_candidate_names(credit: str) -> Iterator[str]:
    """Every part of `credit` that could be an artist's name, and the credit itself."""
    yield credit
    for segment in _split_featuring(credit):
        parts = _JOINING.split(segment)[:MAX_TOKEN_COUNT]
        yield segment
        for start in range(0, len(parts), 2):
            yield from ("".join(parts[start:end]) for end in range(start + 1, len(parts) + 1, 2))


@dataclass
class CreditSplitter:
    """`get_key` gives the comparison key of any name from `list_candidate_names` or `KNOWN_BANDS`."""

    get_key: Callable[[str], str]
    kept_keys: Collection[str]  # Names that the user states to be one artist. They are never split.
    act_keys: Collection[str]  # Names that have metrics or events. Only "featuring" splits them.
    song_counts: Counter[str] = field(default_factory=Counter)  # By key: songs with that name alone in a segment.

    def __post_init__(self) -> None:
        self._band_keys = {self._fold_conjunctions(name) for name in KNOWN_BANDS}
        self._artist_cache: dict[str, bool] = {}

    def add_credits(self, song_counts: Mapping[str, int]) -> None:
        """Count each credit's songs for its segments: "A feat. B" shows that both A and B exist."""
        for credit, song_count in song_counts.items():
            for segment in _split_featuring(credit):
                self.song_counts[self.get_key(segment)] += song_count

    def split_credit(self, credit: str) -> Credit | None:
        """None for the name of one artist."""
        if self.get_key(credit) in self.kept_keys:
            return None
        head, *guest_segments = _split_featuring(credit)
        cut = self._find_cut(head)
        if not cut and not guest_segments:
            return None
        lead, rest, reason = cut or (head, "", "featuring")
        guests = [name for segment in filter(None, (rest, *guest_segments)) for name in self._split_guests(segment)]
        return Credit((lead, *guests), reason)

    def _find_cut(self, segment: str) -> tuple[str, str, str] | None:
        """Return (lead, rest, reason), or None if `segment` is one artist."""
        parts = _JOINING.split(segment)
        if len(parts) == 1 or len(parts) > MAX_TOKEN_COUNT or not all(parts) or self._is_stated(segment):
            return None
        # The longest prefix that is an artist, as in "Earth, Wind & Fire With The Emotions"; else the first part.
        ends = (end for end in range(len(parts) - 2, 1, -2) if self._is_artist("".join(parts[:end])))
        end = next(ends, 1)
        lead, separator, rest = "".join(parts[:end]), parts[end].strip(" ,").lower(), "".join(parts[end + 1 :])
        if lead.count("(") > lead.count(")"):  # The separator is within a remark.
            return None
        reason = self._explain_split(segment, lead, separator, self._split_guests(rest))
        return (lead, rest, reason) if reason else None

    def _explain_split(self, segment: str, lead: str, separator: str, guests: list[str]) -> str | None:
        joint_count, lead_count = self._count_songs(segment), self._count_songs(lead)
        guest_count = max(map(self._count_songs, guests))
        is_lead_known = self._is_artist(lead)
        is_guest_known = any(map(self._is_artist, guests))
        is_recurring = joint_count >= MIN_BAND_SONG_COUNT
        if _BACKING_BAND.match(guests[0]) and separator not in ("with", "x", "/"):
            is_collaboration = (
                is_lead_known and self._is_artist(guests[0]) and joint_count <= min(lead_count, guest_count)
            )
            return "both appear alone" if is_collaboration else None
        if separator == "with" and is_lead_known and " " in lead:  # An accompaniment, however often it recurs.
            return "the lead appears alone"
        if is_recurring and joint_count > max(lead_count, guest_count):
            return None
        if is_lead_known and is_guest_known:
            return "both appear alone"
        if not is_lead_known and lead.lower().startswith("the ") and not is_guest_known:
            return None
        if len(guests) > 1 and not any(" " in name for name in (lead, *guests)):  # A band's list of surnames.
            return "the lead appears alone" if lead_count >= MIN_BAND_SONG_COUNT and not is_recurring else None
        has_full_name = " " in lead or " " in guests[0]
        if is_lead_known and (has_full_name or (lead_count >= MIN_BAND_SONG_COUNT and not is_recurring)):
            return "the lead appears alone"
        if is_guest_known and (" " in lead or (guest_count >= MIN_BAND_SONG_COUNT and not is_recurring)):
            return "a guest appears alone"
        are_full_names = " " in lead and " " in guests[0]
        return "it joins full names" if not is_recurring and (are_full_names or separator in ("x", "×")) else None

    def _split_guests(self, segment: str) -> list[str]:
        """Split at every separator, except within a known artist's name."""
        parts, names = _JOINING.split(segment), []
        if len(parts) > MAX_TOKEN_COUNT:
            return [segment]
        while parts:
            end = next((end for end in range(len(parts), 1, -2) if self._is_artist("".join(parts[:end]))), 1)
            names.append("".join(parts[:end]))
            parts = parts[end + 1 :]
        return [name for name in names if name] or [segment]

    def _is_artist(self, name: str) -> bool:
        if (is_artist := self._artist_cache.get(name)) is None:
            is_artist = self._is_stated(name) or (self._count_songs(name) > 0 and not self._find_cut(name))
            self._artist_cache[name] = is_artist
        return is_artist

    def _is_stated(self, name: str) -> bool:
        key = self.get_key(name)
        return key in self.kept_keys or key in self.act_keys or self._fold_conjunctions(name) in self._band_keys

    def _count_songs(self, name: str) -> int:
        return self.song_counts[self.get_key(name)]

    def _fold_conjunctions(self, name: str) -> str:
        return re.sub(r" [&+] ", " and ", self.get_key(name))


def _split_featuring(credit: str) -> list[str]:
    head, *guest_segments = _FEATURING.split(credit)
    # The separator can open a bracket, as in "A (feat. B)".
    guests = [
        segment.rstrip(")]") if segment.count(")") + segment.count("]") > segment.count("(") else segment
        for segment in guest_segments
    ]
    return [head, *filter(None, guests)] if head else [credit]
