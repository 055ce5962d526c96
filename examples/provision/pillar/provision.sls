# What stands in for a machine's boot.
boot: sleep 5
