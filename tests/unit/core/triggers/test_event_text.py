from jobgate.core.triggers.outbox import MAX_TEXT, shortened


def test_a_long_message_keeps_the_error_at_its_end():
    text = shortened(f"main exited with code 1: {'frame ' * 200}OSError: disk full")
    assert (len(text), text[:23], text[-18:]) == (MAX_TEXT, "main exited with code 1", "OSError: disk full")
