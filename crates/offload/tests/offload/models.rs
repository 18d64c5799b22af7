//! What the three algorithms learn, and the file that holds it.

use weir_offload::evaluation::holdout;
use weir_offload::{Algorithm, Features, Model, ModelError};

use crate::traffic;

/// The share of new flows on which a model of 4,000 others agrees with `rule`.
fn accuracy(algorithm: Algorithm, rule: impl Fn(&Features) -> bool) -> f64 {
    let model = Model::train(algorithm, &traffic(4000, 1, |_, features| rule(features))).unwrap();
    let unseen = traffic(1000, 2, |_, features| rule(features));
    unseen.iter().filter(|record| model.predicts_large(&record.features) == record.is_large()).count() as f64 / 1000.0
}

#[test]
fn every_algorithm_learns_from_addresses_ports_and_sizes() {
    let rules: [fn(&Features) -> bool; 4] = [
        |features| features.tuple.v6 && features.tuple.src.low == 1,
        |features| features.tuple.dst_ip().to_string() == "10.0.0.102",
        |features| features.tuple.dst_port == 7,
        |features| (80..100).contains(&features.first_packet),
    ];
    for algorithm in Algorithm::ALL {
        for (number, rule) in rules.iter().enumerate() {
            let accuracy = accuracy(algorithm, rule);
            assert!(accuracy > 0.96, "{algorithm:?} on rule {number}: {accuracy}");
        }
    }
}

#[test]
fn trees_learn_what_depends_on_two_features_together() {
    let rule = |features: &Features| (features.tuple.dst_port < 4) != features.tuple.dst.low.is_multiple_of(4);
    let [tree, forest, bayes] = Algorithm::ALL.map(|algorithm| accuracy(algorithm, rule));
    assert!(tree > 0.99 && forest > 0.97 && bayes < 0.95, "{tree} {forest} {bayes}");
}

#[test]
fn large_flows_are_found_even_where_they_are_outnumbered() {
    let records = traffic(6000, 1, |number, features| features.tuple.dst_port == 7 && number % 3 == 0);
    for algorithm in Algorithm::ALL {
        let score = holdout(algorithm, &records);
        assert!(score.recall > Some(0.8) && score.precision > Some(0.25), "{algorithm:?}: {score:?}");
    }
}

#[test]
fn one_class_alone_gives_no_model() {
    for records in [vec![], traffic(100, 1, |_, _| true), traffic(100, 1, |_, _| false)] {
        assert_eq!(Model::train(Algorithm::Tree, &records), None);
    }
}

#[test]
fn a_model_survives_its_file_and_a_damaged_file_is_refused() {
    let records = traffic(500, 1, |_, features| features.tuple.dst_port == 7);
    for algorithm in Algorithm::ALL {
        let model = Model::train(algorithm, &records).unwrap();
        let json = String::from_utf8(model.to_json().unwrap()).unwrap();
        let read = |json: &str| Model::from_json(json.as_bytes());
        assert_eq!(read(&json).unwrap(), model);
        assert!(matches!(read(&json[..json.len() - 1]), Err(ModelError::Syntax(_))));
        assert!(matches!(read(&json.replace(r#""version":1"#, r#""version":2"#)), Err(ModelError::Version(2))));
        assert!(matches!(read(&json.replace("[0,1,2,", "[1,0,2,")), Err(ModelError::Vocabulary)));
    }
}
