from jobgate.console.hosted.settings import ConsoleSettings

CONSOLE = "https://jobs.example.com"


def settings(**changes):
    required = {"console_url": CONSOLE, "url": "http://operator", "token_file": __file__, "sessions_secret": "sessions"}
    return ConsoleSettings(**required | {"oidc_issuer_url": "https://id.example.com", "oidc_client_id": "c"} | changes)
