"""Inclusive date ranges, and the calendar months by which dated tables are stored."""

from dataclasses import dataclass
from datetime import date, timedelta

MIN_DATE = date(2002, 1, 1)  # last.fm's first year. An earlier listen or observation is a placeholder date.


@dataclass(frozen=True)
class DateRange:
    start_date: date = date.min
    end_date: date = date.max

    def to_sql(self, column: str) -> str:
        """A filter for a DATE or TIMESTAMP column."""
        return f"{column} >= DATE '{self.start_date}' AND {column} < DATE '{self.end_date}' + 1"

    def overlaps(self, other: DateRange) -> bool:
        return self.start_date <= other.end_date and other.start_date <= self.end_date

    def contains(self, other: DateRange) -> bool:
        return self.start_date <= other.start_date and other.end_date <= self.end_date


ALL_DATES = DateRange()


def get_month_range(month: str) -> DateRange:
    """The days of a month written as `2024-03`."""
    start_date = date.fromisoformat(f"{month}-01")
    return DateRange(start_date, (start_date + timedelta(days=31)).replace(day=1) - timedelta(days=1))


def get_range_before(day: date) -> DateRange:
    """All days before `day`. For `date.min`, an empty range."""
    return DateRange(end_date=day - timedelta(days=1)) if day > date.min else DateRange(date.max, date.min)


def get_week_start(day: date) -> date:
    """The Monday on or before `day`."""
    return day - timedelta(days=day.weekday())
