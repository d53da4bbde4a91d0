apiVersion: v2
name: helm-hook
description: A migration that Helm waits for, and that never overlaps the backup
version: 0.1.0
