use drive::Drive;

const RACE: &str = include_str!("../src/race.toml");

#[test]
fn as_written_a_retitle_undoes_a_move() {
    let verdicts = reparent::check::<Drive>(RACE).unwrap();
    assert!(verdicts.to_string().contains("report went back from archive to drafts"));
}

#[test]
fn with_the_repair_it_cannot() {
    let hardened = format!("variant = 'hardened'\n{RACE}");
    reparent::check::<Drive>(&hardened).unwrap().assert_as_expected();
}

#[test]
fn every_rule_is_needed() {
    reparent::mutate::<Drive>().unwrap().assert_as_expected();
}
