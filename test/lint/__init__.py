"""Tests of cf-opt lint, explain and graph."""
