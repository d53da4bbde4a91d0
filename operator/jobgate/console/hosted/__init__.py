"""The console as a service for a team: people sign in by OIDC, and RBAC decides what each may see and do."""
