# Scrapes the example's services in docker-compose.yml. Elsewhere, change the targets.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: refund
    static_configs:
      - targets: ["gateway-1:8080", "gateway-2:8080", "orders:8080", "refunds:8080"]
