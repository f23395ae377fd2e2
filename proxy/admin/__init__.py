"""What people see of the proxy: status, the admin API, metrics and the dashboard."""
