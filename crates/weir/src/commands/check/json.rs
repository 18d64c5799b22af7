//! What `weir check --json` prints.

use serde::Serialize;
use utoipa::ToSchema;
use weir_facts::ClassError;
use weir_openflow::Errors;

use super::summary::{Contents, Summary, Warning};
use crate::load::SignatureSet;

#[derive(Serialize, ToSchema)]
pub struct Report<'a> {
    valid: bool,
    #[serde(flatten)]
    found: Found<'a>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Found<'a> {
    #[schema(title = "flows")]
    Flows {
        #[serde(flatten)]
        rules: Rules<'a>,
        tables: usize,
    },
    #[schema(title = "policy")]
    Policy {
        #[serde(flatten)]
        rules: Rules<'a>,
        tests: usize,
        failures: Vec<Remark<'a>>,
    },
    #[schema(title = "rules")]
    Signatures {
        #[serde(flatten)]
        set: &'a SignatureSet,
    },
    #[schema(title = "classes")]
    Classes { classes: &'a [&'a str], packets: usize, errors: Vec<Mistake<'a>> },
    #[schema(title = "unusable")]
    Unusable { warnings: Vec<Remark<'a>>, errors: Vec<Mistake<'a>> },
}

#[derive(Serialize, ToSchema)]
struct Rules<'a> {
    rules: usize,
    signatures: &'a [SignatureSet],
    warnings: Vec<Remark<'a>>,
    errors: Vec<Mistake<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Remark<'a> {
    file: &'a str,
    line: u32,
    message: &'a str,
}

#[derive(Serialize, ToSchema)]
struct Mistake<'a> {
    #[serde(flatten)]
    place: Option<Place<'a>>,
    message: String,
}

#[derive(Serialize, ToSchema)]
struct Place<'a> {
    file: &'a str,
    line: usize,
    column: usize,
    help: Option<&'a str>,
}

fn listed(remarks: &[Warning]) -> Vec<Remark<'_>> {
    remarks
        .iter()
        .map(|Warning { origin, message }| Remark { file: &origin.file, line: origin.line, message })
        .collect()
}

impl<'a> Report<'a> {
    pub fn of(Summary { rules, contents, warnings, signatures }: &'a Summary) -> Self {
        let rules = Rules { rules: *rules, signatures, warnings: listed(warnings), errors: Vec::new() };
        let found = match contents {
            &Contents::Flows { tables } => Found::Flows { rules, tables },
            Contents::Policy { tests, failures } => Found::Policy { rules, tests: *tests, failures: listed(failures) },
        };
        Self { valid: true, found }
    }

    pub fn of_signatures(set: &'a SignatureSet) -> Self {
        Self { valid: set.ensure_fit().is_ok(), found: Found::Signatures { set } }
    }

    pub fn of_classes(classes: &'a [&'a str], packets: usize) -> Self {
        Self { valid: true, found: Found::Classes { classes, packets, errors: Vec::new() } }
    }

    pub fn of_error(error: &'a anyhow::Error) -> Self {
        let located = |weir_openflow::Error { origin, column, message, help, .. }: &'a weir_openflow::Error| {
            let place =
                Place { file: &origin.file, line: origin.line as usize, column: *column, help: help.as_deref() };
            Mistake { place: Some(place), message: message.clone() }
        };
        let errors = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Errors { errors, .. }), _) => errors.iter().map(located).collect(),
            (_, Some(ClassError { file, line, column, message })) => {
                let place = Place { file, line: *line, column: *column, help: None };
                vec![Mistake { place: Some(place), message: message.clone() }]
            }
            _ => vec![Mistake { place: None, message: format!("{error:#}") }],
        };
        Self { valid: false, found: Found::Unusable { warnings: Vec::new(), errors } }
    }
}
