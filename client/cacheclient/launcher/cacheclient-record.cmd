@echo off
rem cacheclient-record for Windows. The keys of sccache hold the digest of this file.
for %%w in (%*) do if "%%~w"=="-vV" exit /b 1
for %%w in (%*) do if "%%~w"=="-E" goto identify
if not defined CACHECLIENT_MISSED goto print
type nul >"%CACHECLIENT_MISSED%"
set /p word=
:print
if not exist "%CACHECLIENT_RECEIPT%" goto nothing
type "%CACHECLIENT_RECEIPT%" 1>&2
exit /b 0
:nothing
echo cacheclient: nothing to store 1>&2
exit /b 1
:identify
echo compiler_id=gcc
echo compiler_version="1"
