# Any image with jobgate installed will do. This one is built by the Dockerfile at the repository's root.
ARG BASE=jobgate:dev

FROM ${BASE}
WORKDIR /app
COPY rollup.py ./
ENTRYPOINT []
CMD ["python", "rollup.py"]
