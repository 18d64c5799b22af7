mod fabric;
mod statics;
