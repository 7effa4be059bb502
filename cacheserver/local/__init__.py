"""The disk tier: blob files and the index. Other folders use it through `store.LocalStore`."""
