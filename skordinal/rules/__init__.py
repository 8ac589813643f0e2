"""Decision rules and counting. Private: rules are reached through the estimators."""
