# A CronJob that you can convert with: jobgate convert -f examples/cronjob.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
  labels:
    db: catalog
spec:
  schedule: "30 2 * * *"
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 600
  jobTemplate:
    spec:
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: report
              image: busybox:1.37
              command: [sh, -c, 'echo "$TITLE"']
              env:
                - name: TITLE
                  value: Bericht für München
