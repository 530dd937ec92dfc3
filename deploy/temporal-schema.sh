#!/bin/sh
# Creates or upgrades Temporal's tables. Safe to repeat. The SQL_* variables say where.
set -eu

upgrade() {
  temporal-sql-tool --db "$1" setup-schema -v 0.0
  temporal-sql-tool --db "$1" update-schema -d "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

upgrade temporal temporal
upgrade temporal_visibility visibility
