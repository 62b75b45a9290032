//! `replay --step`: a prompt that moves through a run.

use std::io::{BufRead, IsTerminal};

use reparent_checker::{Choice, Stepper};
use reparent_reports::stepping::{self, lines};
use reparent_scenarios::{Error, Scenario, same_name};

use crate::output::print;

const HELP: &str = "\
next [N]      takes the next recorded step, or N of them; so does an empty line
back [N]      takes back a step, or N
goto N        goes forward or back to just after step N; 0 is the start
end           takes all the recorded steps that are left
choices       lists every step that could come next
take N        takes the Nth of those
show [WORD…]  shows the items, rows, queues and caches whose names have these words; or all
tree          sums up the store
steps         lists the steps taken
quit
A command's first letter will do, but `t` is `take` and `s` is `show`.
";
const COMMANDS: [&str; 11] =
    ["next", "back", "goto", "end", "choices", "take", "show", "tree", "steps", "help", "quit"];

struct Session {
    stepper: Stepper,
    /// For each step taken, which of the recorded ones it was, if any.
    used: Vec<Option<usize>>,
}

/// Obeys the commands on stdin until they end.
pub(crate) fn run(scenario: &Scenario, stepper: Stepper) -> Result<(), Error> {
    print(&stepping::opening(scenario, stepper.recorded.len(), &stepper.snapshot(0)))?;
    let mut session = Session { stepper, used: Vec::new() };
    let is_typed = std::io::stdin().is_terminal();
    let mut input = std::io::stdin().lock().lines();
    loop {
        let prompt = format!("({}) ", session.used.len());
        if is_typed {
            print(&prompt)?;
        }
        let Some(line) = input.next() else { return Ok(()) };
        let line = line.map_err(|error| Error::new(format!("cannot read a command: {error}")))?;
        if !is_typed {
            print(&lines([prompt + line.trim()]))?;
        }
        match session.obey(&line) {
            Ok(Some(text)) => print(&text)?,
            Ok(None) => return Ok(()),
            Err(mistake) => print(&lines([mistake.to_string()]))?,
        }
    }
}

impl Session {
    /// What to print, unless it is time to stop.
    fn obey(&mut self, line: &str) -> Result<Option<String>, Error> {
        let words: Vec<_> = line.split_whitespace().collect();
        let (word, arguments) = words.split_first().unwrap_or((&"next", &[]));
        let command =
            COMMANDS.into_iter().find(|command| command.starts_with(&word.to_lowercase()));
        let command = command.ok_or_else(|| Error::unknown("command", word, COMMANDS))?;
        let number = |default: Option<usize>| {
            let given = if let [number] = arguments {
                number.parse().ok()
            } else {
                default.filter(|_| arguments.is_empty())
            };
            given.ok_or_else(|| Error::new(format!("`{command}` takes a whole number")))
        };
        let here = self.used.len();
        Ok(Some(match command {
            "next" => self.forward(number(Some(1))?)?,
            "end" => self.forward(
                self.stepper
                    .recorded
                    .len()
                    .saturating_sub(self.used.iter().flatten().count())
                    .max(1),
            )?,
            "back" => self.back_to(here.saturating_sub(number(Some(1))?)),
            "goto" if number(None)? > here => self.forward(number(None)? - here)?,
            "goto" => self.back_to(number(None)?),
            "choices" => stepping::numbered(&self.stepper.choices()?),
            "take" => self.choose(number(None)?)?,
            "show" => stepping::contents(&self.stepper.snapshot(here), arguments),
            "tree" => lines([stepping::summary(&self.stepper.snapshot(here))]),
            "steps" => stepping::numbered(&self.stepper.taken),
            "help" => HELP.into(),
            _ => return Ok(None),
        }))
    }

    /// The positions of the recorded steps that have not been taken.
    fn due(&self) -> impl Iterator<Item = usize> {
        (0..self.stepper.recorded.len()).filter(|index| !self.used.contains(&Some(*index)))
    }

    fn forward(&mut self, count: usize) -> Result<String, Error> {
        let mut text = String::new();
        for _ in 0..count {
            let Some(index) = self.due().next() else {
                return Ok(
                    text + "No recorded step is left. `choices` lists what could come next.\n"
                );
            };
            let pin = self.stepper.recorded[index].clone();
            let Some(choice) = self.stepper.fitting(&pin)? else {
                let misfit = format!(
                    "Recorded step {} does not fit: `{}: {}`. What could run here:",
                    index + 1,
                    pin.actor,
                    pin.step
                );
                return Ok(text + &lines([misfit]) + &stepping::numbered(&self.stepper.choices()?));
            };
            text += &self.take(choice, Some(index))?;
        }
        Ok(text)
    }

    /// If the step is its process's next in the record, however it goes, it counts as that one.
    fn choose(&mut self, number: usize) -> Result<String, Error> {
        let choices = self.stepper.choices()?;
        let choice = number.checked_sub(1).and_then(|index| choices.get(index));
        let choice = choice.ok_or_else(|| {
            Error::new(format!(
                "there is no step {number} among the {} that `choices` lists",
                choices.len()
            ))
        })?;
        let recorded = &self.stepper.recorded;
        let next = self.due().find(|index| same_name(&recorded[*index].actor, &choice.step.actor));
        self.take(choice.clone(), next.filter(|index| recorded[*index].step == choice.step.request))
    }

    fn take(&mut self, choice: Choice, recorded: Option<usize>) -> Result<String, Error> {
        let before = self.stepper.snapshot(self.used.len());
        self.stepper.taken.push(choice.clone());
        self.used.push(recorded);
        let told = stepping::step(
            self.used.len(),
            &choice,
            &before,
            &self.stepper.snapshot(self.used.len()),
        );
        let quiet = self.stepper.quiet()?;
        let quiet = quiet.map(|found| {
            lines(["All is quiet.".into()].into_iter().chain(found.iter().map(stepping::violation)))
        });
        Ok(told + &quiet.unwrap_or_default())
    }

    fn back_to(&mut self, steps: usize) -> String {
        while self.used.len() > steps {
            self.used.pop();
            self.stepper.taken.pop();
        }
        let place = match self.stepper.taken.last() {
            Some(Choice { step, .. }) => {
                format!("After step {steps}, `{}: {}`:", step.actor, step.request)
            }
            None => "At the start:".into(),
        };
        lines([place, stepping::summary(&self.stepper.snapshot(steps))])
    }
}
