#!/bin/sh
# Creates the namespace, unless it exists.
set -eu

# Temporal opens its port a little before it answers.
until temporal operator cluster health; do sleep 1; done

temporal operator namespace describe --namespace "$TEMPORAL_NAMESPACE" >/dev/null 2>&1 ||
  temporal operator namespace create --namespace "$TEMPORAL_NAMESPACE" --retention 168h
