//! One shared value for each key, which lasts only while somebody holds it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Gives all who ask for one key the same value, such as one lock for each job.
pub struct PerKey<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for PerKey<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> PerKey<K, V> {
    /// The value that others hold for this key, or else a default one.
    pub fn get(&self, key: K) -> Arc<V>
    where
        V: Default,
    {
        self.get_or_make(key, V::default)
    }

    /// The value that others hold for this key, or else a new one.
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut all = self.0.lock();
        if let Some(held) = all.get(&key).and_then(Weak::upgrade) {
            return held;
        }
        all.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(make());
        all.insert(key, Arc::downgrade(&value));
        value
    }

    /// Whether anybody holds this key's value.
    pub fn is_held(&self, key: &K) -> bool {
        let all = self.0.lock();
        all.get(key).is_some_and(|value| value.strong_count() > 0)
    }
}
