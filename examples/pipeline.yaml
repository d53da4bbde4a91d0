# A pipeline: export-orders publishes each hour's orders to a topic, and invoice-orders processes them in batches.
# Watch with: kubectl get jobruns --watch
# jobgate remembers the cursor and the message keys.
# So no work is repeated if you apply this file again in the same namespace.
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: export-orders
spec:
  slices: {start: "2025-01-01T00:00:00Z", end: "2025-01-01T06:00:00Z", step: 1h}
  maxConcurrent: 2
  retry: {limit: 5, delay: 5s}
  template:
    spec:
      containers:
        - name: main
          image: python:3.12-slim
          command:
            - python3
            - -c
            - |
              import json, os, urllib.request
              from datetime import UTC, datetime, timedelta

              # Sample data instead of a real table: 36 orders, one every ten minutes.
              table = {f"order-{n}": datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=10 * n) for n in range(36)}

              start = datetime.fromisoformat(os.environ["JOBGATE_SLICE_START"])
              end = datetime.fromisoformat(os.environ["JOBGATE_SLICE_END"])
              orders = [order for order, placed in table.items() if start <= placed < end]

              # Each message has a key, so a retry of this slice cannot publish an order twice.
              request = urllib.request.Request(
                  os.environ["JOBGATE_URL"] + "/v1/topics/orders/messages",
                  json.dumps({"messages": [{"body": order, "key": order} for order in orders]}).encode(),
                  {"Authorization": "Bearer " + open("/jobgate/token").read()},
              )
              print("published", json.load(urllib.request.urlopen(request, timeout=10)))
---
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: invoice-orders
spec:
  messages: {topic: orders, batchSize: 10}
  # A retry gets the same batch again, so real work here must be safe to repeat.
  retry: {limit: 5, delay: 5s}
  template:
    spec:
      containers:
        - name: main
          image: python:3.12-slim
          command:
            - python3
            - -c
            - |
              import json

              for message in json.load(open("/jobgate/context.json"))["messages"]:
                  print("invoiced", message["body"])
