"""Commands that write a generated workload's trace, and measure the compiles that it draws on."""
