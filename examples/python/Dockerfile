# You can use any image that has jobgate installed. This one is built from the Dockerfile at the repository's root.
ARG BASE=jobgate:dev

FROM ${BASE}
WORKDIR /app
COPY rollup.py ./
ENTRYPOINT []
CMD ["python", "rollup.py"]
