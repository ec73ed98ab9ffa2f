//! Telling from its name that a function or region gets a job's input.

const INPUT_WORDS: [&str; 11] = [
    "dataloader",
    "dataset",
    "fetch",
    "fread",
    "getitem",
    "input",
    "load",
    "loader",
    "pread",
    "prefetch",
    "read",
];
/// These are words for input only after `get` or `next`, since a batch is also trained on.
const OBJECTS: [&str; 3] = ["batch", "data", "sample"];

/// The words of a name in any style of spelling, in lower case and without its parameters.
fn words(name: &str) -> Vec<String> {
    let (mut words, mut previous) = (Vec::<String>::new(), ' ');
    let bare = if name.starts_with("enumerate(") { name } else { crate::without_parameters(name) };
    for letter in bare.chars() {
        let goes_on =
            previous.is_alphabetic() && !(previous.is_lowercase() && letter.is_uppercase());
        match words.last_mut() {
            _ if !letter.is_alphabetic() => {}
            Some(word) if goes_on => word.extend(letter.to_lowercase()),
            _ => words.push(letter.to_lowercase().collect()),
        }
        previous = letter;
    }
    words
}

pub fn is_input(name: &str) -> bool {
    // `aten::` names such as `_ctc_loss_input` are arithmetic, whatever their words.
    if name.starts_with("aten::") {
        return false;
    }
    let words = words(name);
    let is_phrase =
        |pair: &[String]| matches!(&*pair[0], "get" | "next") && OBJECTS.contains(&&*pair[1]);
    words.iter().any(|word| INPUT_WORDS.contains(&&**word)) || words.windows(2).any(is_phrase)
}

/// Whether a function that computes prepares input. A word within its name says too little:
/// `compute_load_vector` reads nothing. Its first word has to say so, or its class.
pub fn prepares_input(function: &str) -> bool {
    let bare = crate::without_parameters(function);
    let (scope, own) = bare.rsplit_once([':', '.']).unwrap_or(("", bare));
    let is_of_loader =
        words(scope).iter().any(|word| matches!(&**word, "loader" | "dataset" | "reader"));
    let own = words(own);
    let start = own.iter().take(if own.first().is_some_and(|it| it == "get" || it == "next") {
        2
    } else {
        1
    });
    is_of_loader || is_input(&Vec::from_iter(start.cloned()).join("_"))
}

#[cfg(test)]
mod tests {
    use super::{is_input, prepares_input};

    #[test]
    fn running_code_is_input_only_by_its_first_word_or_its_class() {
        for name in
            ["load_batch(int)", "io::readShard", "Shards.__getitem__", "ImageLoader::decode"]
        {
            assert!(prepares_input(name), "{name}");
        }
        for name in ["compute_load_vector", "balance_load", "Solver::apply_input_scale(int)"] {
            assert!(!prepares_input(name), "{name}");
        }
    }

    #[test]
    fn only_whole_words_count() {
        let loader = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
        for name in [loader, "## data_load ##", "readShard(int)", "_try_get_data", "next_batch"] {
            assert!(is_input(name), "{name}");
        }
        for name in ["thread_main", "wait_until_ready", "train_batch", "offload", "f(Input&)"] {
            assert!(!is_input(name), "{name}");
        }
    }
}
