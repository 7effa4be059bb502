#!/bin/sh
# Puts `cacheclient` on the PATH of later steps: the one-file wrapper, made from the action's own checkout, so
# that nothing is downloaded. If no Python can run it, a stand-in takes its place and the job builds uncached.
folder=$RUNNER_TEMP/cacheclient
mkdir -p "$folder/command"
echo "$folder/command" >>"$GITHUB_PATH"
cd "$GITHUB_ACTION_PATH/../../.." || exit

for python in python3 python py /usr/bin/python3; do
    command -v "$python" >/dev/null &&
        PYTHONPATH=client "$python" -B -m cacheclient.bundle "$folder/cacheclient.pyz" &&
        "$python" "$folder/cacheclient.pyz" install "$folder/command" &&
        "$folder/command/cacheclient" --version &&
        exit 0
done

echo "::warning::cacheclient needs Python 3.8 or later on PATH. None could run it, so this job builds uncached."
rm -f "$folder/command/cacheclient.exe"
cp "$GITHUB_ACTION_PATH/uncached.sh" "$folder/command/cacheclient"
chmod +x "$folder/command/cacheclient"
if [ "$RUNNER_OS" = Windows ]; then
    printf '@"%s" "%%~dp0cacheclient" %%*\r\n' "$(cygpath -w "$(command -v sh)")" >"$folder/command/cacheclient.cmd"
fi
