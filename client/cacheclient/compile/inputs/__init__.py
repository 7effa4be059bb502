"""What a compile's result depends on, and whether that is still the same.

files        digests, which are remembered while a file does not change
listings     the same for what folders hold
roots        the folders that differ between runners, and text without their names
lexer        C's tokens
directives   what the text of a source says about other files
searches     where the compile looked for headers
precompiled  what each precompiled header was made from
objects      the sections of an object file
receipt      all of that for one result, stored with it and checked at each hit
"""
