//! A job with several functions. Its function is their names with commas between them, and its positional arguments
//! have one `{args, kwargs}` for each.

use std::borrow::Cow;

use crate::{Arguments, Value, map};

/// The name of each function of a job.
pub fn functions(function: &str) -> impl Iterator<Item = &str> {
    function.split(',')
}

/// Each function of a job with its own arguments. If those do not have the shape for several, the job has one
/// function, whose name is invalid.
pub fn calls<'a>(function: &'a str, arguments: &'a Arguments) -> Vec<(&'a str, Cow<'a, Arguments>)> {
    let own = |given: &Value| {
        let (positional, named) = (given.get("args")?.as_list()?.to_vec(), given.get("kwargs")?.as_map()?.clone());
        Some(Cow::Owned(Arguments { positional, named }))
    };
    let is_several = function.contains(',')
        && arguments.named.is_empty()
        && functions(function).count() == arguments.positional.len();
    let each =
        || functions(function).zip(&arguments.positional).map(|(name, given)| Some((name, own(given)?))).collect();
    is_several.then(each).flatten().unwrap_or_else(|| vec![(function, Cow::Borrowed(arguments))])
}

/// The arguments of a job whose functions have these.
pub fn join_arguments(mut each: Vec<Arguments>) -> Arguments {
    if each.len() == 1 {
        return each.remove(0);
    }
    let packed = |Arguments { positional, named }| map! {"args" => positional, "kwargs" => named};
    Arguments::positional(each.into_iter().map(packed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_gets_its_own_arguments_back() {
        let each = vec![Arguments::default(), Arguments::positional(["uptime"]).with("cwd", "/")];
        let joined = join_arguments(each.clone());
        let found: Vec<_> =
            calls("test.ping,cmd.run", &joined).into_iter().map(|(name, own)| (name, own.into_owned())).collect();
        assert_eq!(found, [("test.ping", each[0].clone()), ("cmd.run", each[1].clone())]);
        assert_eq!(calls("a.b,c.d,e.f", &joined)[0].0, "a.b,c.d,e.f");
        assert_eq!(calls("a.b,c.d", &Arguments::positional(["x", "y"]))[0].0, "a.b,c.d");
    }
}
