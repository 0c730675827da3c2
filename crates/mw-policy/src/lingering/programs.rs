//! The programs that run until they are stopped, known by their words.

use crate::places::among;

/// Why a command does not belong in a shell that is waited on. Of two reasons, the later one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linger {
    /// It sleeps until something has happened.
    Polls,
    /// It goes on after the line has returned.
    StaysBehind,
    /// It prints events for as long as it runs.
    Follows,
    /// It is a server, or rebuilds on each change.
    Serves,
}

/// Under a `timeout` of at most this, even a server ends soon enough.
const BRIEF_SECONDS: f64 = 30.0;

/// Words that only run the command after them.
const WRAPPERS: &str = "time, env, nice, exec, command, stdbuf, sudo, nohup, setsid, timeout, npx, bunx, uvx, cross-env, \
    pnpm exec, pnpm dlx, yarn dlx, uv run, poetry run, pipenv run, pdm run, hatch run, bundle exec, python -m";
/// Options of those, and of package managers, that the next word belongs to.
const WITH_A_VALUE: &str = "-n -u -k -s -C -F --with --extra --group --package workspace --prefix --filter --workspace --dir --cwd \
    --project --omit --include --only --tag --signal --kill-after";
const PACKAGE_MANAGERS: &str = "npm pnpm yarn bun";
/// The scripts of a `package.json`, and the targets of `make` and its like, that are nearly always servers or watchers.
const SCRIPTS: &str = "dev start serve watch preview storybook develop";

/// A program, with the first of its words that are no option. `*` is any word, and `$` says that no more follow.
/// After a `+` come options of which one is needed, and after a `!` those with which it ends by itself.
const SERVERS: &str = "vite $, vite dev, vite serve, vite preview, next dev, next start, nuxt dev, nuxi dev, astro dev, astro preview, \
    remix dev, ng serve, gatsby develop, gatsby serve, react-scripts start, vue-cli-service serve, webpack serve, webpack-dev-server, \
    storybook dev, wrangler dev, netlify dev, vercel dev, expo start, docusaurus start, vitepress dev, nodemon, http-server, live-server, serve, \
    tsx watch, vitest watch, vitest dev, deno serve, deno task dev, deno task start, turbo dev, turbo run dev, nest start, \
    tsc + -w --watch, rollup + -w --watch, webpack + -w --watch, sass + -w --watch, tailwindcss + -w --watch, vite build + -w --watch, \
    jest + --watch --watchAll, vitest + --watch, mocha + -w --watch, esbuild + --watch --serve, node + --watch, bun + --watch --hot, \
    deno run + --watch, deno test + --watch, \
    http.server, uvicorn, hypercorn, daphne, gunicorn ! -D --daemon --check-config --print-config, flask run, fastapi dev, fastapi run, \
    manage.py runserver, django-admin runserver, streamlit run, jupyter lab $, jupyter notebook $, jupyter-lab, mkdocs serve, \
    sphinx-autobuild, ptw, celery worker ! -D --detach, celery beat ! --detach, tensorboard ! --inspect, \
    rails server ! -d --daemon, rails s ! -d --daemon, puma, rackup, sidekiq, jekyll serve ! -B --detach, \
    php + -S, artisan serve, artisan queue:work ! --once --stop-when-empty, mix phx.server, hugo server, hugo serve, zola serve, \
    cargo watch, cargo-watch, trunk serve, mdbook serve, mdbook watch, watchexec, air $, dotnet watch, \
    mvn spring-boot:run, mvnw spring-boot:run, mvn quarkus:dev, gradle bootRun, gradlew bootRun, \
    gradle + --continuous, gradlew + --continuous, \
    redis-server ! --daemonize, mongod ! --fork --shutdown --repair, caddy run, ollama serve, ngrok http, foreman start, honcho start, \
    docker compose up ! -d --detach --wait --no-start --abort-on-container-exit --exit-code-from --dry-run, docker compose watch, \
    docker-compose up ! -d --detach --wait --no-start --abort-on-container-exit --exit-code-from, \
    podman compose up ! -d --detach --abort-on-container-exit --exit-code-from, kubectl port-forward, kubectl proxy";
const FOLLOWERS: &str = "tail + -f -F --follow ! --pid, journalctl + -f --follow, dmesg + -w --follow, watch * ! -g --chgexit -e, \
    docker logs + -f --follow, docker compose logs + -f --follow, docker-compose logs + -f --follow, podman logs + -f --follow, \
    docker events ! --until, kubectl logs + -f --follow, kubectl get + -w --watch, inotifywait + -m --monitor";
const POLLERS: &str = "gh run watch, gh pr checks + --watch";
/// Options that come before a subcommand, and that the next word belongs to.
const BEFORE_A_SUBCOMMAND: &str = "-f --file -p --port --profile --project-name --env-file -n --namespace --context -A --app -c --config --host --mode";

/// A simple command, without the wrappers around it.
pub struct Invocation<'a> {
    /// Without its directory, and with any Python as `python`.
    pub program: &'a str,
    pub arguments: &'a [String],
    /// It runs under `nohup` or `setsid`.
    pub is_detached: bool,
    /// It runs under a short `timeout`.
    pub is_brief: bool,
}

impl<'a> Invocation<'a> {
    pub fn of(mut words: &'a [String]) -> Option<Self> {
        let (mut is_detached, mut is_brief) = (false, false);
        loop {
            let (first, arguments) = words.split_first()?;
            let program = name_of(first);
            let wrapper = WRAPPERS
                .split(", ")
                .find_map(|wrapper| match wrapper.split_once(' ') {
                    Some((name, next)) => {
                        (name == program && arguments.first()? == next).then(|| &arguments[1..])
                    }
                    None => (wrapper == program).then_some(arguments),
                });
            let only_looks =
                program == "command" && arguments.first().is_some_and(|it| among(it, "-v -V"));
            // A script's interpreter says nothing, but `manage.py` and `artisan` do.
            let script = arguments
                .first()
                .filter(|it| among(name_of(it), "manage.py artisan"));
            let is_interpreted = script.is_some() && among(program, "python php");
            words = match wrapper.filter(|_| !only_looks) {
                Some(inner) => without_options(inner),
                None if is_interpreted => arguments,
                None => {
                    return Some(Self {
                        program,
                        arguments,
                        is_detached,
                        is_brief,
                    });
                }
            };
            is_detached |= among(program, "nohup setsid");
            if program == "timeout" {
                let limit = words.iter().position(|word| seconds(word).is_some())?;
                is_brief |= seconds(&words[limit])? <= BRIEF_SECONDS;
                words = &words[limit + 1..];
            }
        }
    }

    /// The line that a shell is given to run.
    pub fn inner_line(&self) -> Option<&str> {
        match self.arguments {
            [option, line] if among(self.program, "sh bash zsh") && among(option, "-c -lc -ec") => {
                Some(line)
            }
            _ => None,
        }
    }

    pub fn linger(&self) -> Option<Linger> {
        let is_asked_about = |word: &String| {
            among(
                word,
                "--help -h help --version -v -V --dry-run --generate-config",
            )
        };
        if self.arguments.iter().any(is_asked_about) {
            return None;
        }
        let tables = [
            (SERVERS, Linger::Serves),
            (FOLLOWERS, Linger::Follows),
            (POLLERS, Linger::Polls),
        ];
        let known = tables
            .into_iter()
            .find(|(table, _)| table.split(", ").any(|row| self.matches(row)));
        known
            .map(|(_, reason)| reason)
            .or(self.runs_an_endless_script().then_some(Linger::Serves))
    }

    fn matches(&self, row: &str) -> bool {
        let (row, unless) = row.split_once(" ! ").unwrap_or((row, ""));
        let (row, needed) = row.split_once(" + ").unwrap_or((row, ""));
        let mut wanted = row.split(' ');
        if wanted.next() != Some(self.program) {
            return false;
        }
        let mut operands = operands(self.arguments, BEFORE_A_SUBCOMMAND);
        wanted.all(|wanted| match (wanted, operands.next()) {
            ("$", next) => next.is_none(),
            ("*", next) => next.is_some(),
            (word, next) => next == Some(word),
        }) && (needed.is_empty() || self.has_one_of(needed, row))
            && !self.has_one_of(unless, row)
    }

    /// Only what follows the last word of `command` counts, since `-f` means two things in `docker compose -f a.yml logs -f`.
    /// An option may have a value, and for a few programs stand among other letters, as in `-fn 20`.
    fn has_one_of(&self, options: &str, command: &str) -> bool {
        let last = self
            .arguments
            .iter()
            .position(|word| command.rsplit(' ').next() == Some(word));
        let bundles = among(
            self.program,
            "tail journalctl inotifywait docker docker-compose",
        );
        let words = &self.arguments[last.unwrap_or(0)..];
        words.iter().enumerate().any(|(place, word)| {
            let (name, value) = word
                .split_once('=')
                .unwrap_or((word, words.get(place + 1).map_or("", String::as_str)));
            let letters = name
                .strip_prefix('-')
                .filter(|rest| bundles && !rest.starts_with('-'));
            let mut letters = letters
                .unwrap_or_default()
                .chars()
                .take_while(|c| !"uUpt".contains(*c));
            value != "false"
                && (among(name, options)
                    || letters.any(|letter| among(&format!("-{letter}"), options)))
        })
    }

    fn runs_an_endless_script(&self) -> bool {
        let mut words = operands(self.arguments, WITH_A_VALUE)
            .skip_while(|word| among(word, "run run-script workspace"));
        let Some(script) = words.next() else {
            return false;
        };
        if among(self.program, "make just task") {
            // `make dev` as often installs what a developer needs, and `make start` detaches.
            return among(script, "serve watch") && !self.has_one_of("-n --show", self.program);
        }
        // `dev:web` and `test:watch` are endless, but `dev:setup` is not.
        let is_endless = match script.split_once(':') {
            Some((_, last)) if among(last, "watch serve") => true,
            Some((first, last)) if among(first, "dev start watch") => {
                among(last, "dev debug web api app server client")
            }
            Some((first, last)) => first == "docs" && last == "dev",
            None => among(script, SCRIPTS),
        };
        let is_a_script = !among(
            script,
            "add install i remove view info why exec x create init",
        );
        among(self.program, PACKAGE_MANAGERS)
            && (is_endless || (is_a_script && self.has_one_of("--watch --watchAll", script)))
    }
}

fn name_of(program: &str) -> &str {
    let name = program.rsplit('/').next().unwrap_or(program);
    let is_version = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || c == '.');
    match name.strip_prefix("python") {
        Some(rest) if is_version(rest) => "python",
        _ => name.strip_suffix("@latest").unwrap_or(name),
    }
}

/// What follows a wrapper's own options and variables.
fn without_options(mut words: &[String]) -> &[String] {
    while let Some((first, rest)) = words.split_first() {
        words = match first {
            _ if among(first, WITH_A_VALUE) => rest.get(1..).unwrap_or_default(),
            _ if first.starts_with('-') || first.contains('=') => rest,
            _ => break,
        };
    }
    words
}

fn operands<'a>(words: &'a [String], with_a_value: &'a str) -> impl Iterator<Item = &'a str> {
    let before = std::iter::once("").chain(words.iter().map(String::as_str));
    (words.iter().zip(before))
        .filter(move |(word, before)| !word.starts_with('-') && !among(before, with_a_value))
        .map(|(word, _)| word.as_str())
}

/// A time as `sleep` and `timeout` take it.
pub fn seconds(time: &str) -> Option<f64> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)];
    let with_unit = units
        .iter()
        .find_map(|&(unit, size)| Some((time.strip_suffix(unit)?, size)));
    let (number, size) = with_unit.unwrap_or((time, 1.0));
    Some(number.parse::<f64>().ok()? * size)
}
