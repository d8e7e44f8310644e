"""Fakes of all services on one loopback port, modelled on their docs and recorded responses. All data is synthetic."""

import base64
import json
import random
import re
import sys
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

KEYS = {
    name: f"secret-{name.lower()}-7f3a"
    for name in (
        *("LASTFM_API_KEY", "FACEBOOK_ACCESS_TOKEN", "X_BEARER_TOKEN", "YOUTUBE_API_KEY"),
        *("SPOTIFY_CLIENT_ID", "SPOTIFY_CLIENT_SECRET", "SOUNDCLOUD_CLIENT_ID", "SOUNDCLOUD_CLIENT_SECRET"),
    )
}
SERVICES = (
    *("apple", "deezer", "facebook", "lastfm", "listenbrainz", "musicbrainz", "shazam"),
    *("soundcloud", "spotify", "twitter", "wikidata", "wikipedia", "youtube"),
)


@dataclass
class RecordedRequest:
    service: str
    path: str
    params: dict
    headers: dict
    body: bytes
    arrived_at: float


@dataclass
class FakeResponse:
    body: object = ""
    status: int = 200
    headers: tuple = ()
    delay_s: float = 0
    is_truncated: bool = False


def get_artist_accounts(n):
    """Return the accounts of artist `n`, whose first metric on each service is 1000 * n, and second 1000 * n + 1."""
    return {
        "deezer": str(n),
        "facebook": f"page{n}",
        "musicbrainz": f"00000000-0000-0000-0000-{n:012}",
        "soundcloud": f"cloud{n}",
        "spotify": f"s{n:021}",
        "twitter": f"handle{n}",
        "wikipedia": f"en:Band/{n}",
        "youtube": f"UC{n:022}",
    }


def generate_histories(listener_count, listen_count, seed=0, days=400):
    """Return (Unix timestamp, artist, track) tuples per listener. Some listens share a timestamp."""
    rng, now = random.Random(seed), int(time.time())
    return {
        f"User{n}": [
            (now - 100 - rng.randrange(days * 86400) // 40_000 * 40_000, f"Band {k % 7}", f"Love&not <{k}> 🎵")
            for k in rng.sample(range(10 * listen_count), listen_count)
        ]
        for n in range(listener_count)
    }


class FakeServices(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, artist_count=3):
        super().__init__(("127.0.0.1", 0), Handler)
        self.artists = {f"Band {n}": n for n in range(1, artist_count + 1)}
        self.listens, self.friends, self.private = {}, {}, set()
        self.requests, self.tokens = [], []
        self.renames = {}  # By artist number: the new article title, and the day of the rename.
        self.merged_mbids = {}
        self.latency_s = 0
        self.is_restricted = False
        self.override_response = lambda request: None  # A response that it returns replaces the normal one.
        self._sorted_listens = {}
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def get_url(self, service):
        return f"http://127.0.0.1:{self.server_port}/{service}"

    def build_settings_toml(self, **overrides):
        """Return TOML settings that point every service at this server."""
        keys = {"requests_per_second": 1000, "first_pause_s": 0.001, "timeout_s": 20} | overrides
        lines = [f'services.{name}.url = "{self.get_url(name)}"' for name in SERVICES]
        lines += [f'services.{name}.token_url = "{self.get_url("token")}/{name}"' for name in ("spotify", "soundcloud")]
        return "\n".join([*lines, *(f"services.{s}.{key} = {keys[key]}" for s in SERVICES for key in keys), ""])

    def get_requests(self, service, **params):
        return [r for r in self.requests if r.service == service and params.items() <= r.params.items()]

    def find_artist_number(self, service, account):
        return next(
            (n for n in self.artists.values() if get_artist_accounts(n)[service].lower() == account.lower()), None
        )

    def get_listens_newest_first(self, user):
        listens = self.listens[user]
        if self._sorted_listens.get(user, (None,))[0] != (version := (id(listens), len(listens))):
            self._sorted_listens[user] = version, sorted(listens, reverse=True)
        return self._sorted_listens[user][1]

    def handle_token(self, request):
        prefix = request.path.upper()
        pair = f"{KEYS[f'{prefix}_CLIENT_ID']}:{KEYS[f'{prefix}_CLIENT_SECRET']}".encode()
        if request.headers.get("authorization") != f"Basic {base64.b64encode(pair).decode()}":
            return FakeResponse({"error": "invalid_client"}, 400)
        self.tokens.append(f"secret-token-{len(self.requests)}")
        return FakeResponse({"access_token": self.tokens[-1], "expires_in": 3600})

    def has_token(self, request, scheme):
        return request.headers.get("authorization") in [f"{scheme} {token}" for token in self.tokens]

    def handle_apple(self, request):
        if not (path := re.fullmatch(r"([a-z]{2})/music/most-played/(10|25|50|100)/songs\.json", request.path)):
            return FakeResponse("<html>Not found</html>", 404, [("Content-Type", "text/html")])
        songs = [{"id": str(k), "name": f"Song {k}", "artistName": f"Band {k}"} for k in (1, 2, 3)]
        return FakeResponse(
            {"feed": {"country": path[1], "updated": format_datetime(datetime.now(UTC)), "results": songs}}
        )

    def handle_deezer(self, request):
        if request.path.endswith("/albums"):
            albums = [
                {"title": "Debut", "release_date": "2021-06-01"},
                {"title": "Single", "release_date": "2022-02-02"},
            ]
            index = int(request.params.get("index", 0))
            return FakeResponse(
                {"data": albums[index : index + 1], "total": 2} | ({} if index else {"next": "?index=1"})
            )
        n = self.find_artist_number("deezer", request.path.removeprefix("artist/"))
        return FakeResponse({"id": n, "nb_fan": 1000 * n} if n else {"error": {"message": "no data", "code": 800}})

    def handle_facebook(self, request):
        if request.params["access_token"] != KEYS["FACEBOOK_ACCESS_TOKEN"]:
            return FakeResponse(
                {"error": {"message": f"Malformed token {request.params['access_token']}", "code": 190}}, 400
            )
        numbers = [
            self.find_artist_number("facebook", c["relative_url"].split("?")[0])
            for c in json.loads(request.params["batch"])
        ]
        pages = [{"fan_count": 1000 * n, "talking_about_count": 1000 * n + 1} if n else None for n in numbers]
        return FakeResponse(
            [{"code": 200 if p else 400, "body": json.dumps(p or {"error": {"code": 803}})} for p in pages]
        )

    def handle_soundcloud(self, request):
        if not self.has_token(request, "OAuth"):
            return FakeResponse({"code": 401}, 401)
        if re.fullmatch(r"users/soundcloud:users:\d+", request.path):
            return FakeResponse({"followers_count": 1000 * int(request.path.rpartition(":")[2])})
        if n := self.find_artist_number("soundcloud", request.params["url"].rpartition("/")[2]):
            return FakeResponse({}, 302, [("Location", f"{self.get_url('soundcloud')}/users/soundcloud:users:{n}")])
        return FakeResponse({"code": 404}, 404)

    def handle_spotify(self, request):
        def make_artist(account):
            n = self.find_artist_number("spotify", account)
            counts = (
                {} if self.is_restricted or not n else {"followers": {"total": 1000 * n}, "popularity": 1000 * n + 1}
            )
            return n and {"id": account, "type": "artist"} | counts

        if not self.has_token(request, "Bearer"):
            return FakeResponse({"error": {"status": 401, "message": "The access token expired"}}, 401)
        if request.path != "artists":
            return (
                FakeResponse(body)
                if (body := make_artist(request.path.split("/")[1]))
                else FakeResponse({"error": {}}, 404)
            )
        ids = request.params["ids"].split(",")
        if self.is_restricted or len(ids) > 50 or any(len(account) != 22 for account in ids):
            return FakeResponse({"error": {}}, 403 if self.is_restricted else 400)
        return FakeResponse({"artists": [make_artist(account) for account in ids]})

    def handle_twitter(self, request):
        if request.headers.get("authorization") != f"Bearer {KEYS['X_BEARER_TOKEN']}":
            return FakeResponse({"title": "Unauthorized"}, 401)
        body = {}
        for name in request.params["usernames"].split(","):
            if n := self.find_artist_number("twitter", name):
                counts = {"followers_count": 1000 * n, "listed_count": 1000 * n + 1}
                body.setdefault("data", []).append({"id": str(n), "username": name.title(), "public_metrics": counts})
            else:
                kind = "https://api.twitter.com/2/problems/resource-not-found"
                body.setdefault("errors", []).append({"value": name, "title": "Not Found Error", "type": kind})
        return FakeResponse(body)

    def handle_youtube(self, request):
        if request.headers.get("x-goog-api-key") != KEYS["YOUTUBE_API_KEY"]:
            return FakeResponse({"error": {"errors": [{"reason": "keyInvalid"}], "message": "Bad Request"}}, 400)
        ids = (
            request.params["id"].split(",") if "id" in request.params else [f"UC{request.params['forHandle'][-1]:0>22}"]
        )
        hidden_statistics = {"hiddenSubscriberCount": True, "subscriberCount": "0"} if self.is_restricted else {}
        items = [
            {
                "id": account,
                "statistics": {"subscriberCount": str(1000 * n), "viewCount": str(1000 * n + 1)} | hidden_statistics,
            }
            for account in ids[:50]
            if (n := self.find_artist_number("youtube", account))
        ]
        return FakeResponse({"kind": "youtube#channelListResponse"} | ({"items": items} if items else {}))

    def handle_wikipedia(self, request):
        """Return 1000 * n views plus the day of the month. The 13th is omitted, like a day without views."""
        if request.path == "w/api.php":
            return self.handle_redirects(request)
        *_, title, _, start_date, end_date = request.path.split("/")
        title = unquote(title)
        new_titles = {new_title: n for n, (new_title, _) in self.renames.items()}
        n = new_titles.get(title) or self.find_artist_number("wikipedia", f"en:{title}")
        start_date, end_date = (datetime.strptime(day, "%Y%m%d00") for day in (start_date, end_date))
        days = [start_date + timedelta(k) for k in range((end_date - start_date).days + 1)] if n else []

        def count_views(day):
            if n not in self.renames:
                return 1000 * n + day.day
            is_main_title = (day.date() >= self.renames[n][1]) == (title in new_titles)
            return 1000 * n + day.day - 21 if is_main_title else 21

        items = [
            {"article": title, "timestamp": f"{day:%Y%m%d}00", "views": count_views(day)}
            for day in days
            if day.day != 13
        ]
        return FakeResponse({"items": items}) if items else FakeResponse({"status": 404}, 404)

    def handle_redirects(self, request):
        titles = request.params["titles"].split("|")
        if len(titles) > 50:
            return FakeResponse({"error": {"code": "toomanyvalues"}})
        moves = {f"Band/{n}": title.replace("_", " ") for n, (title, _) in self.renames.items()}
        followed = {title: moves[title] for title in titles if title in moves and "redirects" in request.params}
        pages = {
            str(index): {"title": title, "redirects": [{"title": old} for old, new in moves.items() if new == title]}
            for index, title in enumerate(followed.get(title, title) for title in titles)
        }
        return FakeResponse(
            {"query": {"redirects": [{"from": a, "to": b} for a, b in followed.items()], "pages": pages}}
        )

    def handle_shazam(self, request):
        date_line = f'"{datetime.now(UTC):%A, %d %B %Y} [performance over the past 7 days]"'
        return FakeResponse(
            f'\ufeff\n{date_line}\nRank,Artist,Title\n1,"Band 1, Band 2","A "B" side"\n2,"Band 3","C"\n'
        )

    def handle_musicbrainz(self, request):
        def make_artist_summary(name, n):
            return {
                "id": get_artist_accounts(n)["musicbrainz"],
                "name": name.removesuffix(" (2)"),
                "disambiguation": f"no. {n}",
                "country": "SE",
                "type": "Group",
                "life-span": {"begin": "1990-05", "ended": None},
            }

        if request.params.get("fmt") != "json" or int(request.params.get("limit", 25)) > 100:
            return FakeResponse({"error": "Invalid request"}, 400)
        if mbid := self.merged_mbids.get(request.path.removeprefix("artist/")):
            return FakeResponse(
                "", 301, [("Location", f"{self.get_url('musicbrainz')}/artist/{mbid}?inc=url-rels&fmt=json")]
            )
        if request.path == "release-group":
            dates = {"Debut": "2020-03-06", "Demo": "2019", "Announced": "2099-01-01", "Undated": ""}
            groups = [{"title": title, "first-release-date": day} for title, day in dates.items()]
            return FakeResponse({"release-group-count": len(groups), "release-groups": groups})
        if request.path == "artist":
            return FakeResponse({"artists": [make_artist_summary(*artist) for artist in self.artists.items()]})
        if request.path == "url":
            n = self.find_artist_number(
                "deezer", request.params["resource"].removeprefix("https://www.deezer.com/artist/")
            )
            return (
                FakeResponse({"relations": [{"artist": make_artist_summary("", n)}]})
                if n
                else FakeResponse({"error": "Not Found"}, 404)
            )
        if not (n := self.find_artist_number("musicbrainz", request.path.split("/")[1])):
            return FakeResponse({"error": "Not Found"}, 404)
        urls = [
            f"https://www.deezer.com/artist/{n}",
            f"https://www.wikidata.org/wiki/Q{n}",
            "https://youtube.com/user/VEVO",
        ]
        relations = [{"ended": True, "url": {"resource": "https://www.deezer.com/artist/999"}}]
        relations += [{"ended": False, "url": {"resource": url}} for url in urls]
        return FakeResponse(
            make_artist_summary(next(name for name, k in self.artists.items() if k == n), n) | {"relations": relations}
        )

    def handle_wikidata(self, request):
        """Q`n` is artist `n`, and Q0 is a film with every artist's name."""
        params, names = request.params, {n: name.removesuffix(" (2)") for name, n in self.artists.items()}

        def make_entity(n):
            if n and n not in names:
                return {"id": f"Q{n}", "missing": ""}
            properties = {"P2397": "youtube", "P434": "musicbrainz", "P2722": "deezer"} if n else {}
            claims = {
                key: [{"rank": "normal", "mainsnak": {"datavalue": {"value": get_artist_accounts(n)[service]}}}]
                for key, service in properties.items()
            }
            title = self.renames[n][0].replace("_", " ") if n in self.renames else f"Band/{n}"
            labels = {"mul": {"value": names.get(n, "Film")}}
            return {"id": f"Q{n}", "labels": labels, "claims": claims, "sitelinks": {"enwiki": {"title": title}}}

        if params["action"] == "wbsearchentities":
            hits = {n: name for n, name in names.items() if name.lower().startswith(params["search"].lower())}
            items = [{"id": f"Q{n}", "label": name} for n, name in ({0: params["search"]} | hits).items()]
            return FakeResponse({"search": items[: int(params.get("limit", 7))]})
        if params["action"] == "query":
            key, _, account = params["srsearch"].removeprefix("haswbstatement:").partition("=")
            n = self.find_artist_number("deezer" if key == "P2722" else "musicbrainz", account)
            return FakeResponse({"query": {"search": [{"title": f"Q{n}"}] if n else []}})
        if "titles" in params:
            n = self.find_artist_number("wikipedia", f"en:{params['titles']}")
            return FakeResponse({"entities": {f"Q{n}": make_entity(n)} if n else {"-1": {"missing": ""}}})
        return FakeResponse({"entities": {key: make_entity(int(key[1:])) for key in params["ids"].split("|")}})

    def handle_listenbrainz(self, request):
        if request.path == "popularity/artist":
            numbers = {
                mbid: self.find_artist_number("musicbrainz", mbid) for mbid in json.loads(request.body)["artist_mbids"]
            }
            counts = {m: (1000 * n, 1000 * n + 1) if n else (None, None) for m, n in numbers.items()}
            return FakeResponse(
                [{"artist_mbid": m, "total_listen_count": a, "total_user_count": b} for m, (a, b) in counts.items()]
            )
        _, user, endpoint = request.path.split("/")
        if user not in self.listens:
            return FakeResponse({"code": 404}, 404)
        if endpoint == "listen-count":
            return FakeResponse({"payload": {"count": len(self.listens[user])}})
        if endpoint == "following":
            return FakeResponse({endpoint: self.friends.get(user, [])})
        if endpoint == "followers":
            return FakeResponse({endpoint: [other for other, followed in self.friends.items() if user in followed]})
        older = [listen for listen in self.get_listens_newest_first(user) if listen[0] < int(request.params["max_ts"])]
        listens = [{"listened_at": at, "track_metadata": {"artist_name": a, "track_name": t}} for at, a, t in older]
        return FakeResponse({"payload": {"listens": listens[: int(request.params["count"])]}})

    def handle_lastfm(self, request):
        params = request.params
        if params["api_key"] != KEYS["LASTFM_API_KEY"]:
            return make_lastfm_error(request, 10, f"Invalid API key {params['api_key']}", 403)
        if params.get("format") != "json" and params["method"] != "user.getRecentTracks":
            return make_lastfm_response("")
        if "user" in params:
            user = next((name for name in self.listens if name.lower() == params["user"].lower()), None)
            if user is None:
                return make_lastfm_error(request, 6, "User not found", 404)
            handlers = {
                "user.getInfo": self.handle_user_info,
                "user.getFriends": self.handle_user_friends,
                "user.getRecentTracks": self.handle_recent_tracks,
            }
            return handlers[params["method"]](request, user)
        if "artist" in params:
            name = unquote(params["artist"].replace("+", " "))  # last.fm URL-decodes the name twice.
            if params["method"] == "artist.getTopTags":
                return FakeResponse({"toptags": {"tag": [{"name": "Rock", "count": 100}], "@attr": {"artist": name}}})
            # A "+" that was decoded as a space matches a different artist, as on last.fm.
            fallback_number = 1 if "  " in name else None
            if not (n := self.artists.get(name, fallback_number)):
                return make_lastfm_error(request, 6, "The artist you supplied could not be found", 200)
            return FakeResponse(
                {"artist": {"name": name, "stats": {"listeners": str(1000 * n), "playcount": str(1000 * n + 1)}}}
            )
        if len(params.get("country", "name")) in (2, 3):
            return make_lastfm_error(request, 6, "country param invalid", 200)
        rows = [{"name": f"Top {k}", "listeners": str(900 - k)} for k in range(1, 601)]
        return make_lastfm_page(request, "topartists", "artist", rows, max_page_size=200)

    def handle_user_info(self, request, user):
        return FakeResponse({"user": {"name": user, "country": "Sweden", "playcount": str(len(self.listens[user]))}})

    def handle_user_friends(self, request, user):
        if rows := [{"name": name, "country": "None"} for name in self.friends.get(user, ())]:
            return make_lastfm_page(request, "friends", "user", rows, max_page_size=50)
        return make_lastfm_error(request, 6, "no such page", 400)

    def handle_recent_tracks(self, request, user):
        params = request.params
        size, page = int(params.get("limit", 50)), int(params.get("page", 1))
        if user in self.private:
            return make_lastfm_error(request, 17, "Login: User required to be logged in", 403)
        if size > 1000:
            return make_lastfm_error(request, 6, "limit param out of bounds", 400)
        start, end = int(params.get("from", 0)), int(params.get("to", 2**40))
        listens = [listen for listen in self.get_listens_newest_first(user) if start <= listen[0] < end]
        attributes = {
            "user": user,
            "page": page,
            "perPage": size,
            "total": len(listens),
            "totalPages": -(-len(listens) // size),
        }
        listens = listens[(page - 1) * size : page * size]
        if params.get("format") != "json":
            rows = "".join(
                f'<track><artist>{a}</artist><name>{escape(t)}</name><album/><date uts="{at}">-</date></track>'
                for at, a, t in listens
            )
            return make_lastfm_response(f'<recenttracks totalPages="{attributes["totalPages"]}">{rows}</recenttracks>')
        rows = [{"artist": {"#text": "Now"}, "name": "Playing", "@attr": {"nowplaying": "true"}}]
        rows += [{"artist": {"#text": a}, "name": t, "date": {"uts": str(at)}} for at, a, t in listens]
        attributes = {key: str(value) for key, value in attributes.items()}
        return FakeResponse({"recenttracks": {"@attr": attributes, "track": rows if listens else rows[0]}})


def make_lastfm_response(xml):
    return FakeResponse(f'<?xml version="1.0" encoding="UTF-8"?>\n<lfm status="ok">{xml}</lfm>')


def make_lastfm_error(request, code, message, status):
    if request.params.get("format") == "json":
        return FakeResponse({"message": message, "error": code}, status)
    return FakeResponse(f'<lfm status="failed"><error code="{code}">{message}</error></lfm>', status)


def make_lastfm_page(request, listing_key, item_key, rows, max_page_size):
    size, page = min(int(request.params["limit"]), max_page_size), int(request.params["page"])
    attributes = {"total": str(len(rows)), "totalPages": str(-(-len(rows) // size))}
    return FakeResponse({listing_key: {item_key: rows[(page - 1) * size : page * size], "@attr": attributes}})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        arrived_at, url_parts = time.monotonic(), urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        service, _, path = url_parts.path[1:].partition("/")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = RecordedRequest(
            service, path, dict(parse_qsl(f"{url_parts.query}&{body.decode()}")), headers, body, arrived_at
        )
        self.server.requests.append(request)
        response = self.server.override_response(request) or getattr(self.server, f"handle_{service}")(request)
        time.sleep(response.delay_s + self.server.latency_s)
        content = response.body if isinstance(response.body, bytes | str) else json.dumps(response.body)
        content = content.encode() if isinstance(content, str) else content
        # A truncated response declares more bytes than it sends.
        content_length = len(content) + 10 if response.is_truncated else len(content)
        self.send_response(response.status)
        for name, value in (*response.headers, ("Content-Length", content_length)):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)
        self.close_connection = response.is_truncated

    do_POST = do_GET

    def log_message(self, *_):
        pass
