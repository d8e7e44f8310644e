"""The `serve` and `report` commands."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.common import HomeOption, app, print_note


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs GROUNDSWELL_TOKEN.")] = "127.0.0.1",
    home: HomeOption = None,
) -> None:
    """Serve the explorer and the JSON API."""
    from groundswell.storage.home import Home
    from pipeline.web import auth

    policy = auth.AccessPolicy.from_environment(host)

    from pipeline.web import app as server

    resolved_home = Home.find(home)
    application = server.create_app(resolved_home, policy)
    url_host = f"[{host}]" if ":" in host else host  # A URL puts an IPv6 address in brackets.
    with server.open_socket(host, port) as server_socket:
        url = f"http://{url_host}:{server_socket.getsockname()[1]}"
        print_note(f"Serving {resolved_home.path} at {url}/ and its API at {url}/api. Ctrl+C stops it.")
        if policy.is_generated:
            print_note(f"To see listeners and members, sign in at {url}/?token={policy.token}")
        server.run_server(application, server_socket)


@app.command()
def report(
    file: Annotated[Path | None, typer.Argument(help="Default: report.html in the home.")] = None,
    artist: Annotated[str | None, typer.Option(help="Write this artist's report instead.")] = None,
    home: HomeOption = None,
) -> None:
    """Write the latest results as one HTML file, fit to email."""
    from groundswell.storage.home import Home, require_local_path
    from pipeline.web.report import write_report

    print(write_report(Home.find(home), file and require_local_path(file), artist=artist))
