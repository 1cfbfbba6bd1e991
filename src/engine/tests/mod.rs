mod histories;
mod nights;
mod paper;
mod tables;
mod world;
