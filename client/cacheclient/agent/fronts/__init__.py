"""Who talks to the agent: the launcher, the stock tools, vcpkg and the wrapper's own commands."""
