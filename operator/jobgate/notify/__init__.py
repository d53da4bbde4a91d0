"""The program in the pod of a notify job. It sends the run's events to each URL in a Secret.

A URL is a credential. So nothing here prints a URL, a server's reply, or the text of a library's error or log line.
"""
