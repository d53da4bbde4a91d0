from sandbox.host import run


def issue_certificate(folder, name="localhost"):
    """Writes tls.crt and tls.key, signed by a ca.crt that stays the same from call to call."""
    new = (
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-days",
        "2",
    )
    if not (folder / "ca.crt").exists():
        run(
            *new,
            "-addext",
            "keyUsage=keyCertSign",
            "-subj",
            "/CN=ca",
            "-keyout",
            "ca.key",
            "-out",
            "ca.crt",
            cwd=folder,
        )
    leaf = ("-addext", f"subjectAltName=DNS:{name}", "-addext", "basicConstraints=CA:FALSE", "-subj", f"/CN={name}")
    run(*new, *leaf, "-CA", "ca.crt", "-CAkey", "ca.key", "-keyout", "tls.key", "-out", "tls.crt", cwd=folder)
    return (folder / "tls.crt").read_text()
