#!/usr/bin/env python3
"""Writes the man page and the shells' completions from the command's own help, so that they cannot
fall behind it: manual.py KILN MAN BASH ZSH FISH."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# What to offer for an option's value, by the name that the help gives it, after a command or any.
CHOICES = {
    "T": "f16 bf16 f32 f64",
    "ARCH": "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120",
    "DEVICE": "cuda",
    "run DEVICE": "cuda cpu",
}
ENVIRONMENT = {
    "KILN_CACHE_DIR": "The cache folder; else $XDG_CACHE_HOME/kiln, else ~/.cache/kiln.",
    "KILN_CACHE_PATH": "Read-only caches, separated by colons, which are searched first.",
    "KILN_RECORD": "A folder in which to record each op and its calls, for kiln compile.",
    "KILN_NVRTC": "The NVRTC library. When it is set, no other is tried.",
    "KILN_BACKGROUND": "With 1, a launch runs a stand-in while its own kernel compiles.",
}
BUILTINS = "list 2>/dev/null | cut -d' ' -f1"


class Option(NamedTuple):
    command: str
    letter: str
    name: str
    value: str
    help: str

    @property
    def spellings(self) -> list[str]:
        return [f"-{self.letter}"] * bool(self.letter) + [f"--{self.name}"]

    @property
    def choices(self) -> str:
        if "|" in self.value:
            return self.value.replace("|", " ")
        return CHOICES.get(f"{self.command} {self.value}", CHOICES.get(self.value, ""))

    @property
    def takes_path(self) -> bool:
        return self.value.startswith(("FILE", "DIR"))


class Command(NamedTuple):
    name: str
    summary: str
    usage: str
    details: list[str]
    options: list[Option]

    @property
    def actions(self) -> str:
        """The words of which one must come first."""
        found = re.match(r"[a-z]+(\|[a-z]+)+", self.usage)
        return found[0].replace("|", " ") if found else ""


def read_command(kiln: str, name: str, summary: str) -> Command:
    head, options = ask(kiln, name, "--help").split("\noptions:\n")
    usage, _blank, _summary, *details = head.splitlines()
    rows = re.findall(r"^  (?:-(\w), |    )--(\S+) (\S*) *(.+)$", options, re.MULTILINE)
    if len(rows) != len(options.splitlines()):
        sys.exit(f"cannot read the options of kiln {name}:\n{options}")
    usage = usage.removeprefix(f"usage: kiln {name} ")
    return Command(name, summary, usage, details, [Option(name, *row) for row in rows])


def ask(kiln: str, *words: str) -> str:
    return subprocess.check_output([kiln, *words], text=True)


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace(
        "`", "\\(ga"
    )


def man_section(command: Command) -> list[str]:
    lines = [f'.SS "{roff(f"kiln {command.name} {command.usage}")}"']
    lines.append(roff(f"{command.summary[0].upper()}{command.summary[1:]}."))
    lines += [roff(line) for line in command.details if line[:1].strip()]
    if examples := [roff(line.strip()) for line in command.details if line.startswith(" ")]:
        lines += [".IP", ".EX", *examples, ".EE"]
    for option in command.options:
        names = roff(", ".join(option.spellings))
        lines += [".TP", f"\\fB{names}\\fR \\fI{roff(option.value)}\\fR", roff(option.help)]
    return lines


def man_page(version: str, commands: list[Command]) -> list[str]:
    return [
        f'.TH KILN 1 "" "{version}" "User Commands"',
        ".SH NAME",
        "kiln \\- compile and run GPU kernels from JSON op specs",
        ".SH SYNOPSIS",
        "\\fBkiln\\fR \\fICOMMAND\\fR [\\fIARGUMENT\\fR]... [\\fIOPTION\\fR]...",
        ".SH DESCRIPTION",
        "A SPEC is a JSON file or the name of a built-in op, and a DIR stands for the specs",
        "under it. Results go to standard output; progress, notices and errors to standard error.",
        ".SH COMMANDS",
        *(line for command in commands for line in man_section(command)),
        ".SH ENVIRONMENT",
        *(line for name, use in ENVIRONMENT.items() for line in (".TP", f".B {name}", roff(use))),
        '.SH "EXIT STATUS"',
        "0 when done, 1 on failure, 2 for wrong usage.",
    ]


def bash(commands: list[Command]) -> list[str]:
    """Where it offers nothing, bash offers files."""
    lines = [
        "_kiln() {",
        "    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}",
        f"    local words='{' '.join(command.name for command in commands)}' files=",
        '    [[ $word == = ]] && word=""',
        "    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}",
        '    ((COMP_CWORD == 1)) || case "${COMP_WORDS[1]} $before $word" in',
    ]
    for command in commands:
        for option in filter(lambda option: option.value, command.options):
            patterns = " | ".join(f"'{command.name} {each} '*" for each in option.spellings)
            lines.append(f"    {patterns}) words='{option.choices}' ;;")
        names = " ".join(f"--{option.name}" for option in command.options)
        lines.append(f"    '{command.name} '*' -'*) words='{names}' ;;")
        if command.actions:
            lines.append(f"    '{command.name} {command.name} '*) words='{command.actions}' ;;")
    return [
        *lines,
        "    help\\ *) ;;",
        f'    *) words=$("$1" {BUILTINS}) files=-f ;;',
        "    esac",
        "    [[ $files ]] && compopt -o filenames 2>/dev/null",
        '    mapfile -t COMPREPLY < <(compgen $files -W "$words" -- "$word")',
        "}",
        "complete -o default -F _kiln kiln",
    ]


def zsh(commands: list[Command]) -> list[str]:
    def argument(option: Option, spelling: str) -> str:
        text = re.sub(r"([\[\]:])", r"\\\1", option.help)
        offer = "_files" if option.takes_path else f"({option.choices})" if option.choices else " "
        joint = "=" if spelling.startswith("--") else "+"
        value = f"{joint}[{text}]:{option.value}:{offer}" if option.value else f"[{text}]"
        return shlex.quote(f"*{spelling}{value}")

    summaries = " ".join(shlex.quote(f"{each.name}:{each.summary}") for each in commands)
    lines = [
        "#compdef kiln",
        f"local program=$words[1] state line; local -a subcommands=({summaries})",
        "((CURRENT == 2)) && { _describe command subcommands; return }",
        "shift words; ((CURRENT--))",
        "case $words[1] in",
    ]
    for command in commands:
        words = [argument(option, each) for option in command.options for each in option.spellings]
        words += [f"'1:action:({command.actions})'"] * bool(command.actions)
        lines.append(f"{command.name}) _arguments {' '.join(words)} '*:spec:->spec' ;;")
    return [*lines, "esac", f"[[ $state ]] && {{ compadd -- $($program {BUILTINS}); _files }}"]


def fish(commands: list[Command]) -> list[str]:
    lines = [
        'function __kiln_is; set -l words (commandline -opc); test "$words[2]" = $argv[1]; end'
    ]
    for command in commands:
        summary = shlex.quote(command.summary)
        lines.append(f"complete -c kiln -f -n __fish_use_subcommand -a {command.name} -d {summary}")
        start = f"complete -c kiln -n '__kiln_is {command.name}'"
        lines.append(f"{start} -a {shlex.quote(command.actions or f'(kiln {BUILTINS})')}")
        for option in command.options:
            words = [
                "-l",
                option.name,
                "-d",
                option.help,
                *["-s", option.letter] * bool(option.letter),
            ]
            if option.value:
                words += ["-r"] if option.takes_path else ["-x", "-a", option.choices]
            lines.append(f"{start} {shlex.join(words)}")
    return lines


def main() -> None:
    kiln, *outputs = sys.argv[1:]
    kiln = str(Path(kiln).resolve())
    listed = re.findall(r"^  (\w+) +(.+)$", ask(kiln, "--help"), re.MULTILINE)
    commands = [read_command(kiln, name, summary) for name, summary in listed]
    version = ask(kiln, "--version").strip()
    pages = [man_page(version, commands), bash(commands), zsh(commands), fish(commands)]
    for output, lines in zip(outputs, pages, strict=True):
        Path(output).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
