"""Each script here trains with another library and no audit, and leaves that library's own logs.

A script takes the reward, "hacked" or "honest", as its argument, and writes to the working folder.
"""
